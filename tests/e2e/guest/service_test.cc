// The shipped units under real systemd, with the agent watching the whole machine from inside
// their sandbox.
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <signal.h>
#include <sys/mount.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <optional>

#include "proto/api.pb.h"
#include "proto/recording_file.h"
#include "tests/e2e/guest/units.h"
#include "tests/support/child.h"
#include "tests/support/eventually.h"

namespace alloctrace::testing {
namespace {

using ::testing::HasSubstr;

const std::string kService = "alloctrace.service";
const std::string kConfig = "/etc/alloctrace/config.toml";
const std::string kOverrides = "/etc/systemd/system/alloctrace.service.d";

template <class Message>
Message ask(const std::string& route) {
  Message message;
  EXPECT_TRUE(message.ParseFromString(output_of(
      {"curl", "--silent", "--show-error", "--fail", "--unix-socket", "/run/alloctrace/api.sock",
       "--header", "Accept: application/x-protobuf", "http://localhost" + route})));
  return message;
}

proto::DaemonStatus daemon_status() { return ask<proto::DaemonStatus>("/v1/status"); }

std::optional<proto::WatchedProcess> watched(pid_t pid) {
  const auto list = ask<proto::ProcessList>("/v1/processes");
  for (const proto::WatchedProcess& process : list.processes()) {
    if (process.pid() == static_cast<uint32_t>(pid)) return process;
  }
  return std::nullopt;
}

bool comes_to_have(const Hoarder& hoarder, proto::WatchedProcess::Source source) {
  return eventually([&] {
    const auto process = watched(hoarder.pid());
    return process && process->source() == source;
  });
}

bool comes_to_be_watched(const Hoarder& hoarder) {
  return eventually([&] {
    const auto process = watched(hoarder.pid());
    return process && process->unit() == hoarder.unit();
  });
}

struct Held {
  uint64_t live = 0, mapped = 0, resident = 0;
};

// The bytes of all whole stacks on which main calls `function`.
Held held_by(const std::string& function, const std::string& file) {
  const proto::Recording recording = proto::read_recording(file).value();
  Held held;
  for (const proto::Usage& usage : recording.processes(0).usage()) {
    const proto::Stack& stack = recording.stacks(static_cast<int>(usage.stack()));
    std::string calls;
    for (const uint32_t frame : stack.frames()) {
      for (const proto::Location& call : recording.frames(static_cast<int>(frame)).locations()) {
        calls += recording.strings(static_cast<int>(call.function())) + " ";
      }
    }
    if (stack.end() != proto::Stack::END_ROOT) continue;
    if (calls.find(function + " main ") == std::string::npos) continue;
    held.live += usage.live().bytes();
    held.mapped += usage.mapped().bytes();
    held.resident += usage.resident().bytes();
  }
  return held;
}

class Service : public ::testing::Test {
 protected:
  void SetUp() override {
    install_alloctrace();
    installed_ = true;
    std::filesystem::copy(ALLOCTRACE_SOURCE_DIR "/systemd/config.toml", kConfig,
                          std::filesystem::copy_options::overwrite_existing);
  }

  void TearDown() override {
    if (!installed_) return;
    if (HasFailure()) {
      std::cout << run({"alloctrace", "ps"}).out << run({"alloctrace", "status"}).out
                << run({"journalctl", "--no-pager", "--lines=40", "--unit", kService}).out;
    }
    output_of({"systemctl", "stop", kService, "alloctrace.socket"});
    EXPECT_EQ(unit_property(kService, "Result"), "success");
    run({"systemctl", "reset-failed"});
    if (std::filesystem::remove_all(kOverrides) > 0) output_of({"systemctl", "daemon-reload"});
  }

  static void start() { output_of({"systemctl", "start", kService}); }

  static void override_unit(const std::string& lines) {
    std::filesystem::create_directories(kOverrides);
    std::ofstream(kOverrides + "/test.conf") << "[Service]\n" << lines;
    output_of({"systemctl", "daemon-reload"});
  }

  std::string dump(const Hoarder& hoarder) {
    std::string file = folder_.path("dump.alloctrace");
    output_of({"alloctrace", "dump", "--pid", std::to_string(hoarder.pid()), "-o", file});
    return file;
  }

  ScratchDir folder_;
  bool installed_ = false;
};

TEST_F(Service, WatchesOldAndNewProcessesOfTheWholeMachine) {
  Hoarder old("old.service");
  output_of({"systemctl", "enable", "--now", "alloctrace"});
  Hoarder young("young.service");

  const bool preempts =
      output_of({"cat", "/proc/cmdline"}).find("preempt=full") != std::string::npos;
  EXPECT_EQ(daemon_status().agent().mapping_hook(), preempts ? "tracepoints" : "fexit");
  ASSERT_TRUE(comes_to_be_watched(old));
  ASSERT_TRUE(comes_to_be_watched(young));
  EXPECT_TRUE(watched(1));
  EXPECT_THAT(output_of({"alloctrace", "ps"}), HasSubstr("young"));

  for (const auto& [hoarder, order, function] :
       {std::tuple{&old, HOARD_SMALL_PAGES, "hoard_small_pages"},
        std::tuple{&young, HOARD_HUGE_PAGES, "hoard_huge_pages"}}) {
    SCOPED_TRACE(function);
    const uint64_t before = hoarder->status_bytes("RssAnon");
    hoarder->tell(order);
    const double resident = hoarder->status_bytes("RssAnon") - before;
    const Held held = held_by(function, dump(*hoarder));
    EXPECT_EQ(held.mapped, HOARD_MAPPED_BYTES);
    EXPECT_NEAR(held.resident, resident, resident / 10);
  }

  EXPECT_TRUE(comes_to_have(young, proto::WatchedProcess::SOURCE_PROBES));
  const proto::DaemonStatus status = daemon_status();
  EXPECT_GT(status.agent().probe_hit_ns(), 0);
  EXPECT_EQ(status.lost_processes(), 0);
}

TEST_F(Service, LetsAProgramsMountBeUnmountedAtOnce) {
  start();
  const std::string disk = "/run/disk";
  output_of({"mount", "--mkdir", "-t", "tmpfs", "disk", disk});
  std::filesystem::copy("/usr/bin/hoarder", disk);
  {
    Hoarder hoarder("mounted.service", "system.slice", {disk + "/hoarder"});
    hoarder.tell(HOARD_SMALL_PAGES);
    EXPECT_EQ(held_by("hoard_small_pages", dump(hoarder)).mapped, HOARD_MAPPED_BYTES);
  }
  EXPECT_EQ(umount(disk.c_str()), 0) << std::strerror(errno);
}

TEST_F(Service, FollowsALateCpuAndOneThatComesBack) {
  const auto set_online = [](char state) {
    ASSERT_TRUE(std::ofstream("/sys/devices/system/cpu/cpu1/online") << state << std::flush);
  };
  set_online('0');
  start();
  for (const char* unit : {"late-cpu.service", "returned-cpu.service"}) {
    SCOPED_TRACE(unit);
    const uint64_t lost_before = daemon_status().lost_events();
    set_online('0');
    set_online('1');
    EXPECT_GT(daemon_status().lost_events(), lost_before);

    Hoarder hoarder(unit, "system.slice", {"taskset", "-c", "1", "/usr/bin/hoarder"});
    hoarder.tell(HOARD_SMALL_PAGES);
    const Held held = held_by("hoard_small_pages", dump(hoarder));
    EXPECT_EQ(held.mapped, HOARD_MAPPED_BYTES);
    EXPECT_NEAR(held.resident, HOARD_TOUCHED_BYTES, double{HOARD_TOUCHED_BYTES} / 10);
  }
}

TEST_F(Service, LeavesSwappedPagesOutOfTheResidentView) {
  start();
  Hoarder hoarder("swapped.service");
  ASSERT_TRUE(comes_to_be_watched(hoarder));
  hoarder.tell(HOARD_SMALL_PAGES);
  hoarder.tell(HOARD_SWAP);
  ASSERT_GT(hoarder.status_bytes("VmSwap"), HOARD_SWAPPED_BYTES / 2) << "boot with --swap";

  const double resident = HOARD_TOUCHED_BYTES - hoarder.status_bytes("VmSwap");
  const Held held = held_by("hoard_small_pages", dump(hoarder));
  EXPECT_EQ(held.mapped, HOARD_MAPPED_BYTES);
  EXPECT_NEAR(held.resident, resident, resident / 10);
}

TEST_F(Service, IsStartedByItsSocketAndCapturesAnotherUsersProcess) {
  Hoarder hoarder("captured.service");
  output_of({"systemctl", "start", "alloctrace.socket"});
  EXPECT_EQ(unit_property(kService, "ActiveState"), "inactive");
  EXPECT_EQ(daemon_status().running_captures(), 0);

  const std::string file = folder_.path("capture.alloctrace");
  Child capture({"alloctrace", "capture", "--pid", std::to_string(hoarder.pid()), "-o", file});
  ASSERT_TRUE(eventually([] { return daemon_status().running_captures() == 1; })) << capture.err();
  hoarder.tell(HOARD_HEAP);
  capture.signal(SIGINT);
  ASSERT_EQ(capture.finish().status, 0) << capture.err();
  EXPECT_EQ(held_by("hoard_blocks", file).live, HOARD_BLOCKS * HOARD_BLOCK_BYTES);
}

TEST_F(Service, ComesBackAfterSigkillAndItsTargetsRunOn) {
  // So that it is in the first batch of probes: under emulation the next can be minutes later.
  std::ofstream(kConfig) << "[agent]\nprobe_after = '2s'\n";
  Hoarder hoarder("survivor.service");
  start();
  ASSERT_TRUE(comes_to_have(hoarder, proto::WatchedProcess::SOURCE_PROBES));

  const uint32_t killed = daemon_status().pid();
  ASSERT_EQ(kill(static_cast<pid_t>(killed), SIGKILL), 0);
  hoarder.tell(HOARD_HEAP);
  ASSERT_TRUE(eventually([] { return unit_property(kService, "NRestarts") == "1"; }));
  EXPECT_NE(daemon_status().pid(), killed);
  EXPECT_TRUE(comes_to_have(hoarder, proto::WatchedProcess::SOURCE_PROBES));
  hoarder.tell(HOARD_HEAP);
}

TEST_F(Service, FeedsTheWatchdogAndReloadsOnlyAGoodFile) {
  override_unit("WatchdogSec=20s\n");
  Hoarder hoarder("ignored.service");
  start();
  const std::string pid = unit_property(kService, "MainPID");
  const std::string fed = unit_property(kService, "WatchdogTimestampMonotonic");

  std::ofstream(kConfig) << "[[rule]]\nunit = 'ignored.service'\ntreatment = 'ignore'\n";
  output_of({"systemctl", "reload", kService});
  EXPECT_TRUE(comes_to_have(hoarder, proto::WatchedProcess::SOURCE_NONE));

  std::ofstream(kConfig) << "[agent]\nbugdet = '1%'\n";
  EXPECT_NE(run({"systemctl", "reload", kService}).status, 0);
  EXPECT_TRUE(comes_to_have(hoarder, proto::WatchedProcess::SOURCE_NONE));

  EXPECT_TRUE(
      eventually([&] { return unit_property(kService, "WatchdogTimestampMonotonic") != fed; }));
  EXPECT_EQ(unit_property(kService, "MainPID"), pid);
}

TEST_F(Service, WatchesNothingOutsideItsCgroup) {
  Hoarder old_inside("old-inside.service", "watched.slice");
  Hoarder old_outside("old-outside.service");
  override_unit("ExecStart=\nExecStart=/usr/bin/alloctraced --scope-cgroup /watched.slice\n");
  start();
  Hoarder young_outside("young-outside.service");
  Hoarder young_inside("young-inside.service", "watched.slice");

  ASSERT_TRUE(comes_to_be_watched(old_inside));
  ASSERT_TRUE(comes_to_be_watched(young_inside));
  EXPECT_EQ(ask<proto::ProcessList>("/v1/processes").processes_size(), 2);
  for (const Hoarder* outside : {&old_outside, &young_outside}) {
    const Outcome refused = run({"alloctrace", "dump", "--pid", std::to_string(outside->pid()),
                                 "-o", folder_.path("outside.alloctrace")});
    EXPECT_NE(refused.status, 0);
    EXPECT_THAT(refused.err, HasSubstr("scope"));
  }
}

}  // namespace
}  // namespace alloctrace::testing
