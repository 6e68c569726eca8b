// A daemon with --scope-pid, whose perf events belong to threads. tests/e2e/guest has the same for
// a daemon that watches the whole machine.
#include "tests/e2e/oom/guest_daemon.h"

namespace alloctrace::testing {
namespace {

class CpuHotplug : public InGuest {};

TEST_F(CpuHotplug, ALateCpuAndOneThatComesBackAreFollowedAndTheGapIsCounted) {
  const std::string online = "/sys/devices/system/cpu/cpu1/online";
  set_control(online, "0");
  DumpingDaemon daemon;
  // It has inherited events for the first CPU alone.
  Child shell({"sh", "-c",
               R"(while echo ready && read -r _; do
                    taskset -c 1 "$0" hoard=8 signal=6 & echo "$!" >&2; wait; done)",
               VICTIM_64});
  ASSERT_TRUE(shell.await("ready"));

  for (const size_t gaps : {1, 2}) {
    set_control(online, "0");
    set_control(online, "1");
    daemon.catch_up();
    const Json status = Json::parse(
        output_of({kAlloctrace, "status", "--format", "json", "--socket", daemon.socket()}));
    EXPECT_EQ(status.at("lost_events"), std::to_string(gaps));

    const size_t before = shell.err().size();
    shell.send("\n");
    ASSERT_TRUE(eventually([&] { return shell.err().size() > before; }));
    const Json top =
        daemon.await_dump(std::stoi(shell.err().substr(before)), "was killed").json()["stacks"][0];
    EXPECT_THAT(functions_of(top), ::testing::IsSupersetOf({"hoard", "main"}));
    EXPECT_NEAR(top["bytes"].get<double>(), 8 * kMiB, 2 * kMiB);
  }
}

}  // namespace
}  // namespace alloctrace::testing
