#include "sources/ebpf/preemption.h"

#include <gtest/gtest.h>

namespace alloctrace::ebpf {
namespace {

TEST(Preemption, FollowsTheBuildUnlessTheCommandLineChoosesAMode) {
  const std::string dynamic = "#1 SMP PREEMPT_DYNAMIC Debian";
  const std::string full = "#\nCONFIG_PREEMPT_BUILD=y\nCONFIG_PREEMPT=y\n";
  const std::string voluntary = "#\nCONFIG_PREEMPT_VOLUNTARY=y\n# CONFIG_PREEMPT is not set\n";
  const std::vector<std::pair<KernelBuild, bool>> cases{
      {{"6.1.0", "#1 SMP Debian", "preempt=full"}, false},
      {{"6.1.0", "#1 SMP PREEMPT Mon"}, true},
      {{"6.1.0", "#1 SMP PREEMPT_RT Debian"}, true},
      {{"6.12.0", dynamic, "quiet\n", voluntary}, false},
      {{"6.12.0", dynamic, "quiet\n", full}, true},
      {{"6.12.0", dynamic, "quiet preempt=full\n", voluntary}, true},
      {{"6.12.0", dynamic, "preempt=full preempt=none\n", full}, false},
      {{"6.12.0", dynamic, "quiet -- preempt=full\n", voluntary}, false},
      {{"6.14.0", dynamic, "preempt=lazy"}, true},
      {{"7.0.0", dynamic, "preempt=full"}, false},
  };
  for (const auto& [build, expected] : cases) {
    EXPECT_EQ(only_tracepoints_are_lossless(build), expected)
        << build.release << build.version << build.command_line << build.config;
  }
}

}  // namespace
}  // namespace alloctrace::ebpf
