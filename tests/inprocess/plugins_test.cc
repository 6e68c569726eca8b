// Samplers in libraries that a program opens.
#include <csignal>

#include "tests/inprocess/sampled.h"

namespace alloctrace::testing {
namespace {

constexpr const char* kBeganLate = "heap_began_late";

// The program keeps 1,000 bytes before it opens the library and 3,000 after, through the library if
// that has an allocator. It outlives the capture, whose end waits for all code to be examined.
Traced capture_loading(const Words& arguments, const Words& environment = {}) {
  Capture capture(Words{"/usr/bin/env"} + environment +
                      Words{fixture("c_only"), "--wait", "load_sampler"} + arguments,
                  {"--sample-bytes", "1"});
  capture.target().send("\n");
  EXPECT_TRUE(capture.target().await("loaded")) << capture.target().err();
  capture.tracer().signal(SIGINT);
  return capture.finish_tracer();
}

Traced capture_preloaded(std::string_view name) {
  return capture_loading({fixture(name)}, {"LD_PRELOAD=" + fixture(name)});
}

uint64_t live_under(const Traced& traced, std::string_view function) {
  return traced.stacks().through(function).sum("live").bytes;
}

TEST(LateSampler, TakesOverAndOlderBlocksAreSaidToBeMissing) {
  REQUIRE_ROOT();
  const Traced traced =
      capture_loading({fixture("libsampled_foreign_plugin.so"), fixture("foreign")});
  EXPECT_TRUE(traced.recording.processes(0).sampler().foreign());
  EXPECT_EQ(live_under(traced, "before_loading"), 0);
  EXPECT_EQ(live_under(traced, "after_loading"), 3000);
  EXPECT_THAT(warning_kinds(traced), Contains(kBeganLate));
}

TEST(LateSampler, OfOursIsBehindTheAllocatorAndSaidToBeSilent) {
  REQUIRE_ROOT();
  const Traced traced = capture_loading({SAMPLER_LIBRARY});
  EXPECT_EQ(traced.stacks().sum("live").bytes, 0);
  EXPECT_THAT(warning_kinds(traced, report::View::kLive), Contains(kBeganLate));
  EXPECT_THAT(warning_kinds(traced), Contains("sampler_silent"));
  EXPECT_THAT(rendered(traced), HasSubstr("or loaded after the allocator"));
}

// The kernel would raise the semaphore in the wrong copy of the page, and no probe would fire.
TEST(Semaphore, InAPageThatIsMappedTwiceIsRefusedWithAdviceThatWorks) {
  REQUIRE_ROOT();
  const Traced packed = capture_preloaded("libsampled_foreign_packed.so");
  EXPECT_FALSE(packed.recording.processes(0).has_sampler());
  EXPECT_EQ(live_under(packed, "before_loading"), 1000);
  EXPECT_EQ(live_under(packed, "after_loading"), 3000);
  EXPECT_THAT(allocator_problems(packed),
              Contains(HasSubstr("link with -z separate-loadable-segments")));

  const Traced separated = capture_preloaded("libsampled_foreign_separated.so");
  EXPECT_TRUE(separated.recording.processes(0).has_sampler());
  EXPECT_EQ(live_under(separated, "after_loading"), 3000);
  EXPECT_THAT(warning_kinds(separated), Not(Contains(kBeganLate)));
}

}  // namespace
}  // namespace alloctrace::testing
