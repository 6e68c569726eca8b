// A dump's opening names the holder of memory where it is known, and otherwise how to learn it.
#include "tests/daemon/agent/drill.h"

namespace alloctrace::testing {
namespace {

std::string first_paragraph(const Traced& dump) {
  const std::string text = dump.text_report();
  return unwrapped(text.substr(0, text.find("\n\n")));
}

TEST(FirstTouch, GivesWayToTheHolderThatTheSamplerKnows) {
  REQUIRE_ROOT();
  Drill drill({"env", "LD_PRELOAD=" SAMPLER_LIBRARY, fixture("drill")});
  const Daemon daemon(drill.pid(), kEagerProbes);
  ASSERT_TRUE(eventually([&] {
    return dump_of(daemon, drill.pid()).recording.processes(0).heap_window().state() ==
           HeapWindow::STATE_CURRENT;
  }));
  drill.order("hold_in_used_pages", 96);
  const Traced dump = dump_of(daemon, drill.pid());
  ASSERT_GT(resident_bytes(dump.stacks().through("use_scratch")), 48 * kMib);
  EXPECT_THAT(first_paragraph(dump), HasSubstr("comes from hold_record at drill.cc:"));
}

TEST(FirstTouch, IsOwnedUpToWithTheCommandThatFindsTheHolder) {
  REQUIRE_ROOT();
  Drill drill;
  const Daemon daemon(drill.pid(), kPagesOnly);
  drill.order("hold_in_used_pages", 32);
  EXPECT_THAT(
      first_paragraph(dump_of(daemon, drill.pid())),
      ::testing::AllOf(HasSubstr("touched by use_scratch"),
                       HasSubstr(fmt::format("`alloctrace capture --pid {}`", drill.pid()))));
}

}  // namespace
}  // namespace alloctrace::testing
