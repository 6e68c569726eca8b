#include <fmt/core.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <csignal>
#include <fstream>
#include <functional>
#include <string>

#include "tests/e2e/soak/fixtures/checked_heap.h"
#include "tests/support/child.h"
#include "tests/support/scratch_dir.h"

namespace alloctrace::testing {
namespace {

using ::testing::HasSubstr;

int verdict_on(int rows, const std::function<int(int)>& descriptors_at) {
  std::string table = "threads descriptors\n0 10\n";
  for (int row = 0; row < rows; ++row) table += fmt::format("7 {}\n", descriptors_at(row));
  return run({"awk", "-f", ALLOCTRACE_SOURCE_DIR "/tests/e2e/soak/flat.awk"}, table).status;
}

TEST(Flatness, AllowsWarmUpAndPeaksButNoRise) {
  EXPECT_EQ(verdict_on(100, [](int row) { return row < 25 ? row * 4 : 100; }), 0);
  EXPECT_EQ(verdict_on(100, [](int row) { return row > 50 && row % 3 == 0 ? 900 : 100; }), 0);
  EXPECT_EQ(verdict_on(100, [](int row) { return 90 + row / 4; }), 1);
  EXPECT_EQ(verdict_on(3, [](int) { return 100; }), 1);
}

TEST(Load, NoticesOneChangedByte) {
  const auto damage = [] {
    CheckedHeap heap(1);
    const CheckedHeap::Block& block = heap.step();
    block.bytes[block.size - 1] ^= 1;
  };
  EXPECT_EXIT(damage(), ::testing::ExitedWithCode(kHarmedStatus), "a block has changed");
}

TEST(Load, PassesUnlessOneOfItsProcessesIsHarmed) {
  const ScratchDir quiet, stormy;
  Child unharmed({LOAD_PROGRAM, PLUGIN_FILE, quiet.path()});
  Child harmed({LOAD_PROGRAM, PLUGIN_FILE, stormy.path()});
  ASSERT_TRUE(unharmed.await("forks") && harmed.await("forks"));
  pid_t child = 0;
  ASSERT_TRUE(std::ifstream(fmt::format("/proc/{0}/task/{0}/children", harmed.pid())) >> child);
  kill(child, SIGTRAP);

  EXPECT_THAT(harmed.finish().err, HasSubstr("HARMED"));
  EXPECT_EQ(harmed.finish().status, kHarmedStatus);
  EXPECT_EQ(unharmed.finish().status, 0) << unharmed.err();
}

}  // namespace
}  // namespace alloctrace::testing
