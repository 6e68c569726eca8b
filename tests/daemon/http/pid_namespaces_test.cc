// Clients whose PIDs are not the daemon's.
#include <fmt/core.h>
#include <gmock/gmock.h>

#include "os/cgroups.h"
#include "proto/recording_file.h"
#include "tests/daemon/http/harness.h"
#include "tests/support/requirements.h"

namespace alloctrace::testing {
namespace {

using Words = std::vector<std::string>;
using ::testing::HasSubstr;
using ::testing::StartsWith;

// on_demand.c as process 1 of a namespace, in which clients can run too.
class Contained {
 public:
  explicit Contained(const Words& wrapper = {})
      : child_(Words{"/usr/bin/unshare", "--pid", "--fork", "--mount-proc"} + wrapper +
               Words{public_copy(ON_DEMAND_PROGRAM, folder_)}) {
    EXPECT_TRUE(child_.await("ready"));
  }

  pid_t pid() const { return os::list_children(child_.pid()).at(0); }
  Words enter() const {
    return {"/usr/bin/nsenter", "--pid", "--mount", "--target", std::to_string(pid())};
  }
  Child& child() { return child_; }

 private:
  ScratchDir folder_;
  Child child_;
};

// The client's PIDs, by the daemon's.
std::map<pid_t, pid_t> listed_pids(const Daemon& daemon, const Words& wrapper) {
  const auto list = from_json<proto::ProcessList>(daemon.curl("/v1/processes", {}, wrapper));
  std::map<pid_t, pid_t> pids;
  for (const proto::WatchedProcess& row : list.processes()) pids[row.daemon_pid()] = row.pid();
  return pids;
}

pid_t dumped_pid(const Reply& reply) {
  return proto::decode_recording(reply.body, "the dump").value().processes(0).pid();
}

TEST(PidNamespace, OfAClientGivesItsPidsTheirMeaning) {
  REQUIRE_ROOT();
  Contained first, second;
  const Target outside;
  const Daemon daemon;
  for (Contained* each : {&first, &second}) {
    daemon.await_watched(each->pid());
    EXPECT_EQ(dumped_pid(daemon.curl("/v1/dump?pid=1", {}, each->enter())), each->pid());
  }
  EXPECT_EQ(dumped_pid(daemon.curl("/v1/dump?pids=1,99999", {}, first.enter())), first.pid());
  EXPECT_THAT(daemon.curl("/v1/dump?pid=1&format=text", {}, first.enter()).body,
              HasSubstr(fmt::format("PID {}", first.pid())));
  EXPECT_EQ(daemon.curl("/debug/pprof/resident?pid=1", {}, first.enter()).status, 200);

  const auto pids = listed_pids(daemon, first.enter());
  EXPECT_EQ(pids.at(first.pid()), 1);
  EXPECT_EQ(pids.at(second.pid()), 0);
  EXPECT_EQ(pids.at(outside.pid()), 0);
  for (const char* route : {"/v1/dump?pid=", "/debug/pprof/heap?pid="})
    EXPECT_EQ(daemon.curl(route + std::to_string(outside.pid()), {}, first.enter()).status, 404);

  const auto capture = from_json<proto::Capture>(
      daemon.curl("/v1/captures", {"--data", start_body(1)}, second.enter()));
  EXPECT_EQ(capture.pid(), 1);
  second.child().send("3 0 1000\n");
  ASSERT_TRUE(second.child().await("step 1:"));
  EXPECT_EQ(daemon.stop(capture.id()).pid(), second.pid());
  EXPECT_EQ(totals_of(daemon.recording(capture.id())), (HeapTotals{3, 3000}));
}

TEST(PidNamespace, KeepsAnOrdinaryUserFromTheirProcessesOutsideIt) {
  REQUIRE_ROOT();
  const Words user = as_user(61001);
  const Contained inside(user);
  const Target outside(user);
  if (!kernel_lets_ptrace(61001, outside.pid()))
    GTEST_SKIP() << "needs kernel.yama.ptrace_scope = 0";
  const Daemon daemon;
  daemon.await_watched(inside.pid());
  const auto pids = listed_pids(daemon, inside.enter() + user);
  EXPECT_EQ(pids.at(inside.pid()), 1);
  EXPECT_FALSE(pids.contains(outside.pid()));
  EXPECT_THAT(error_of(daemon.curl("/v1/captures", {"--data", start_body(outside.pid())},
                                   inside.enter() + user)),
              StartsWith(fmt::format("403 denied: you have no process {}", outside.pid())));

  const auto capture = from_json<proto::Capture>(
      daemon.curl("/v1/captures", {"--data", start_body(1)}, inside.enter() + user));
  const std::string route = "/v1/captures/" + capture.id();
  const Contained neighbour(user);
  EXPECT_EQ(daemon.curl(route, {}, inside.enter() + user).status, 200);
  EXPECT_EQ(daemon.curl(route, {}, neighbour.enter() + user).status, 404);
}

TEST(PidNamespace, LetsTheCommandSelectByName) {
  REQUIRE_ROOT();
  const Contained first, second;
  const Daemon daemon;
  daemon.await_watched(second.pid());
  const std::string file = daemon.folder().path("dump.alloctrace");
  const Outcome dump = daemon.cli({"dump", "--name", "on_demand", "-o", file}, second.enter());
  ASSERT_EQ(dump.status, 0) << dump.err;
  const proto::Recording recording = proto::read_recording(file).value();
  ASSERT_EQ(recording.processes_size(), 1);
  EXPECT_EQ(recording.processes(0).pid(), second.pid());
}

}  // namespace
}  // namespace alloctrace::testing
