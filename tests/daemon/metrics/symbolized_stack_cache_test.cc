#include "daemon/metrics/symbolized_stack_cache.h"

#include <fmt/core.h>
#include <gmock/gmock.h>

#include <map>

namespace alloctrace::testing {
namespace {

// Its symbolizer calls the function at offset N "fN", and leaves generated code unnamed.
class StackCache : public ::testing::Test {
 protected:
  using Offsets = std::vector<uint64_t>;

  // Returns the offsets that reached the symbolizer.
  Offsets update(const model::CodeRef& code, const std::map<uint64_t, Offsets>& stacks,
                 uint64_t now_ns = 0) {
    daemon::MetricsSnapshot snapshot{.frames = std::make_shared<model::Snapshot>()};
    daemon::ProcessMetrics& process = snapshot.processes.emplace_back();
    for (const auto& [key, offsets] : stacks) {
      process.stacks.push_back({key, static_cast<uint32_t>(process.stacks.size())});
      proto::Stack& stack = *snapshot.frames->recording().add_stacks();
      for (const uint64_t offset : offsets)
        stack.add_frames(snapshot.frames->add_frame(code, offset));
    }
    Offsets asked;
    cache.update(snapshot, now_ns, [&](model::Snapshot unnamed) {
      proto::Recording named = unnamed.recording();
      for (proto::Frame& frame : *named.mutable_frames()) {
        asked.push_back(frame.file_offset());
        if (code->kind == proto::Module::KIND_ANONYMOUS) {
          frame.set_unnamed(proto::Frame::UNNAMED_GENERATED_CODE);
        } else {
          frame.add_locations()->set_function(named.strings_size());
          named.add_strings(fmt::format("{0}f{1}{0}", padding, frame.file_offset()));
        }
      }
      return named;
    });
    return asked;
  }

  std::string padding;  // on both sides of each name
  daemon::SymbolizedStackCache cache;
};

TEST_F(StackCache, SymbolizesEachFrameOnceAndForgetsStacksThatAreGone) {
  const auto file = std::make_shared<model::Code>(proto::Module::KIND_FILE, "/bin/app");
  EXPECT_EQ(update(file, {{1, {10, 20}}}), (Offsets{10, 20}));
  EXPECT_EQ(update(file, {{1, {10, 20}}, {2, {30, 20}}}), Offsets{30});
  EXPECT_EQ(cache[1]->site, "f10");
  EXPECT_EQ(cache[2]->frames.at(1), cache[1]->frames.at(1));

  EXPECT_EQ(update(file, {{3, {20, 10}}}), Offsets{});
  EXPECT_EQ(cache[3]->site, "f20");
  EXPECT_TRUE(cache.wants(1, 0));
  EXPECT_FALSE(cache.wants(3, 0));
}

TEST_F(StackCache, SitesThatAreShortenedAlikeStayDistinct) {
  padding = std::string(200, 'x');
  update(std::make_shared<model::Code>(proto::Module::KIND_FILE, "/bin/app"),
         {{1, {10}}, {2, {20}}});
  EXPECT_NE(cache[1]->site, cache[2]->site);
  EXPECT_EQ(cache[1]->site.size(), 120U);
}

TEST_F(StackCache, RetriesGeneratedCodeEveryFiveMinutesAndHidesItsAddresses) {
  constexpr uint64_t kMinuteNs = 60'000'000'000;
  const auto jit = std::make_shared<model::Code>(proto::Module::KIND_ANONYMOUS, "[anon]");
  EXPECT_EQ(update(jit, {{1, {0x7f00}}, {2, {0x7f80}}}), (Offsets{0x7f00, 0x7f80}));
  EXPECT_EQ(cache[1]->site, "[anon]");
  EXPECT_EQ(cache[1]->key, cache[2]->key);
  EXPECT_EQ(update(jit, {{1, {0x7f00}}}, 4 * kMinuteNs), Offsets{});
  EXPECT_EQ(update(jit, {{1, {0x7f00}}}, 5 * kMinuteNs), Offsets{0x7f00});
}

}  // namespace
}  // namespace alloctrace::testing
