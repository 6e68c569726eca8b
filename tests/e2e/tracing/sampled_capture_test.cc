// A sampled capture without a daemon, whose probes are links where the kernel has them.
#include <gmock/gmock.h>

#include <filesystem>

#include "base/files.h"
#include "tests/e2e/tracing/traced.h"
#include "tests/support/requirements.h"

namespace alloctrace::testing {
namespace {

// Blocks of 100 bytes or more are all but certain to be sampled, at a weight of one.
const Words kEveryBlock{"--sample-bytes", "1"};

// A link acts on every process that hits its breakpoint: it asks for a return probe, and keeps the
// breakpoint in. So each test has a libc that no other shares.
class SampledCapture : public ::testing::Test {
 protected:
  SampledCapture() {
    std::filesystem::copy_file("/lib/x86_64-linux-gnu/libc.so.6", scratch_.path("libc.so.6"));
  }

  Capture capture(const char* name, const Words& flags) const {
    return Capture(Words{"env", "LD_LIBRARY_PATH=" + scratch_.path()} + scenario({name}), flags);
  }

 private:
  ScratchDir scratch_;
};

bool has_probe_links(const Child& tracer) {
  for (const auto& fd :
       std::filesystem::directory_iterator("/proc/" + std::to_string(tracer.pid()) + "/fdinfo")) {
    const std::string facts = read_file(fd.path(), 1 << 20).value_or("");
    if (facts.find("probe_multi") != std::string::npos) return true;
  }
  return false;
}

TEST_F(SampledCapture, GivesEachCallOneChance) {
  REQUIRE_ROOT();
  expect_ledger(capture("every_way_to_malloc", {"--sample-bytes", "4K"}).finish());
}

TEST_F(SampledCapture, LeavesOutTheReturnProbeOfAnUnsampledCall) {
  REQUIRE_ROOT();
  const Traced traced = capture("tiny_blocks", {"--sample-bytes", "1G"}).finish();
  EXPECT_TRUE(traced.allocator("glibc").value_or(proto::Allocator()).covered());
  EXPECT_EQ(traced.printed("trampoline") == 0, kernel_is_at_least(6, 13));
}

TEST_F(SampledCapture, TakesItsBreakpointsOutOfAChildAndMissesNoCall) {
  REQUIRE_ROOT();
  expect_ledger(capture("child_left_alone", kEveryBlock).finish());
}

TEST_F(SampledCapture, OutlastsTheMainThread) {
  REQUIRE_ROOT();
  expect_ledger(capture("main_exits_before_capture", kEveryBlock).finish());

  Capture during = capture("main_exits_during_capture", kEveryBlock);
  during.target().send("\n");
  ASSERT_TRUE(during.target().await("alone"));
  // Links belong to the main thread, so the tracer exchanges them when it hears of the exit.
  EXPECT_TRUE(eventually([&] { return !has_probe_links(during.tracer()); }));
  expect_ledger(during.finish());
}

}  // namespace
}  // namespace alloctrace::testing
