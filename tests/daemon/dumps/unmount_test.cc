// The tracer holds the files of the programs that it watches. That must not keep their mount busy.
#include <sched.h>
#include <sys/mount.h>

#include "base/clock.h"
#include "tests/daemon/dumps/dumping_daemon.h"
#include "tests/support/eventually.h"
#include "tests/support/requirements.h"

namespace alloctrace::testing {
namespace {

// A root folder with the victim in it, on a disk that is mounted in the test's own namespace.
class Unmount : public ::testing::Test {
 protected:
  void SetUp() override {
    REQUIRE_ROOT();
    ASSERT_EQ(unshare(CLONE_NEWNS), 0);
    ASSERT_EQ(mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr), 0);
    ASSERT_EQ(mount(nullptr, "/", nullptr, MS_REC | MS_SHARED, nullptr), 0);
    output_of({"mkfs.ext4", "-q", image_, "32M"});
    output_of({"mount", "--mkdir", "-o", "loop", image_, disk_});
    output_of({"cp", "--parents", "/lib64/ld-linux-x86-64.so.2", "/lib/x86_64-linux-gnu/libc.so.6",
               disk_});
    std::filesystem::copy_file(VICTIM_64, disk_ + "/victim");
    std::filesystem::create_directory(disk_ + "/tmp");
  }
  void TearDown() override { umount2(disk_.c_str(), MNT_DETACH); }

  // The agent holds the victim's program, its libc with probes, its root and its perf map's folder.
  void check_agent(const Words& wrapper) {
    DumpingDaemon daemon("[agent]\nprobe_after = '100ms'", wrapper);
    Child victim({"chroot", disk_, "/victim", "generate_code", "hoard=8", "wait", "signal=6"});
    ASSERT_TRUE(victim.await("waiting"));
    ASSERT_TRUE(
        eventually([&] { return daemon.process(victim.pid())["source"] == "SOURCE_PROBES"; }));
    output_of({kAlloctrace, "dump", "--pid", std::to_string(victim.pid()), "--socket",
               daemon.socket(), "-o", folder_.path("living.alloctrace")});
    victim.send("\n");
    ASSERT_EQ(victim.finish().status, 128 + SIGABRT);
    ASSERT_EQ(umount(disk_.c_str()), 0) << std::strerror(errno);
    const uint64_t unmounted_ns = monotonic_ns();

    // The loop device detaches itself when the file system has been shut down.
    EXPECT_TRUE(eventually([&] { return output_of({"losetup", "--associated", image_}).empty(); }));
    EXPECT_LT(monotonic_ns() - unmounted_ns, 10'000'000'000);
    const Reported dump = daemon.await_dump(victim.pid(), "was killed by SIGABRT");
    EXPECT_THAT(functions_of(dump.json("resident")["stacks"][0]),
                ::testing::IsSupersetOf({"hoard", "main"}));
  }

  const ScratchDir folder_;
  const std::string image_ = folder_.path("image");
  const std::string disk_ = folder_.path("disk");
};

TEST_F(Unmount, WorksAtOnceUnderTheAgent) { check_agent({}); }

// As under systemd.
TEST_F(Unmount, WorksAtOnceUnderAnAgentInAnotherMountNamespace) {
  check_agent({"unshare", "--mount", "--propagation", "slave"});
}

TEST_F(Unmount, WorksAtOnceUnderRun) {
  const Reported file{folder_.path("run.alloctrace")};
  Child traced({kAlloctrace, "run", "-o", file.path, "--", "sh", "-c",
                R"(chroot "$0" /victim hoard=8 wait && umount "$0")", disk_});
  ASSERT_TRUE(traced.await("waiting"));
  const Outcome outcome = traced.finish();
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(functions_of(file.json("mapped")["stacks"][0]), ::testing::Contains("hoard"));
}

}  // namespace
}  // namespace alloctrace::testing
