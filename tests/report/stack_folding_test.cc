#include "proto/stack_folding.h"

#include <nlohmann/json.hpp>

#include "proto/validation.h"
#include "tests/report/recording_builder.h"

namespace alloctrace::testing {
namespace {

TEST(StackFolding, KeepsTheTotalsAndTheLargestStackOfEachView) {
  RecordingBuilder b;
  const auto add = [&](const std::string& function, uint64_t live_bytes, uint64_t calls) {
    b.recording.add_stacks()->add_frames(b.frame({{function}}));
    proto::Usage& usage = *b.process().add_usage();
    usage.set_stack(b.recording.stacks_size() - 1);
    usage.mutable_live()->set_bytes(live_bytes);
    usage.mutable_live()->set_count(1);
    usage.mutable_allocated()->set_bytes(live_bytes);
    usage.mutable_allocated()->set_count(calls);
  };
  add("busy", 1, 1'000'000);
  for (uint64_t i = 0; i < 100; ++i) add("small" + std::to_string(i), 10 + i, 1);
  add("large", 1'000'000, 1);
  const auto json = [&] {
    return nlohmann::json::parse(
        report::render(b.recording, {.format = report::Format::kJson}).value());
  };
  const nlohmann::json before = json();

  for (int round = 0; round < 5; ++round) ASSERT_TRUE(proto::fold_smallest_stacks(b.recording));
  EXPECT_TRUE(proto::validate(b.recording));
  const nlohmann::json after = json();
  EXPECT_EQ(after.at("totals"), before.at("totals"));
  EXPECT_EQ(after.at("warnings").at(0).at("kind"), "stack_limit");
  EXPECT_EQ(after.at("stack_count"), 5);
  for (const int kept : {0, 101}) EXPECT_EQ(b.recording.stacks(kept).frames_size(), 1);
}

}  // namespace
}  // namespace alloctrace::testing
