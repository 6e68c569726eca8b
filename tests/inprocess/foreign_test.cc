// The otel_memory probes of a program that knows nothing of alloctrace.
#include <array>
#include <cstring>
#include <filesystem>

#include "base/files.h"
#include "tests/inprocess/sampled.h"

namespace alloctrace::testing {
namespace {

const Words kSampled{"--sample-bytes", "1"};

// A copy of the program, with these added to the site, base and semaphore of every note.
std::string with_moved_notes(const ScratchDir& scratch, std::array<int64_t, 3> changes) {
  std::string image = read_file(fixture("foreign"), 64 << 20).value();
  const std::string type_and_owner("\3\0\0\0stapsdt\0", 12);
  for (size_t at = 0; (at = image.find(type_and_owner, at)) != std::string::npos;) {
    at += type_and_owner.size();
    std::array<int64_t, 3> addresses{};
    std::memcpy(addresses.data(), &image[at], sizeof addresses);
    for (size_t i = 0; i < addresses.size(); ++i) addresses.at(i) += changes.at(i);
    std::memcpy(&image[at], addresses.data(), sizeof addresses);
  }
  std::string path = scratch.write("moved", image);
  std::filesystem::permissions(path, std::filesystem::perms::owner_all);
  return path;
}

TEST(Foreign, IsWeighedAsItSaysAndHasItsSemaphoresRaised) {
  REQUIRE_ROOT();
  EXPECT_THAT(run({fixture("foreign"), "sample"}).out, HasSubstr("semaphore 0"));
  const Traced traced = trace_run({fixture("foreign"), "sample"}, kSampled);
  expect_ledger(traced);
  EXPECT_EQ(traced.printed("semaphore"), 1);
  EXPECT_TRUE(traced.recording.processes(0).sampler().foreign());
  // 100 samples, each of 24 bytes and with a chance of one in ten.
  const Selection stacks =
      traced.stacks().where([](const auto& row) { return row.usage->allocated().count() != 0; });
  ASSERT_EQ(stacks.rows().size(), 1) << stacks.describe();
  EXPECT_NEAR(stacks.rows()[0].usage->allocated_variance(), 100 * 24 * 24 * 0.9 / 0.01, 1000);
  EXPECT_THAT(warning_kinds(traced, report::View::kTemporary), Contains("sampler_blind"));
}

TEST(Foreign, IsCapturedWhileRunning) {
  REQUIRE_ROOT();
  const Traced traced = Capture({fixture("foreign"), "--wait", "sample"}, kSampled).finish();
  expect_ledger(traced);
  EXPECT_TRUE(traced.allocator("otel_memory"));
  EXPECT_FALSE(traced.allocator("glibc"));
}

TEST(Foreign, GivesWayToOurSampler) {
  REQUIRE_ROOT();
  const Traced traced =
      trace_run({fixture("foreign"), "sample"}, {"--sampler", "--sample-bytes", "1"});
  expect_ledger(traced);
  EXPECT_TRUE(traced.allocator("sampler"));
  EXPECT_FALSE(traced.allocator("otel_memory"));
}

TEST(Foreign, IsFoundAfterPrelinking) {
  REQUIRE_ROOT();
  const ScratchDir scratch;
  const Traced traced =
      trace_run({with_moved_notes(scratch, {0x5000, 0x5000, 0x5000}), "sample"}, kSampled);
  expect_ledger(traced);
  EXPECT_EQ(traced.printed("semaphore"), 1);
}

TEST(Foreign, GetsNoBreakpointWhereADamagedNotePoints) {
  REQUIRE_ROOT();
  const ScratchDir scratch;
  const Traced traced = trace_run({with_moved_notes(scratch, {-1, 0, 0}), "sample"}, kSampled);
  expect_ledger(traced);  // from allocator probes
  EXPECT_EQ(traced.printed("semaphore"), 0);
  EXPECT_THAT(allocator_problems(traced), Contains(HasSubstr("does not point at a nop")));
}

}  // namespace
}  // namespace alloctrace::testing
