// What users other than root may see and do.
#include <absl/strings/str_replace.h>
#include <fmt/core.h>
#include <gmock/gmock.h>
#include <sys/socket.h>

#include <csignal>
#include <filesystem>
#include <list>

#include "os/ptrace_rule.h"
#include "proto/recording_file.h"
#include "tests/daemon/http/harness.h"
#include "tests/support/requirements.h"

namespace alloctrace::testing {
namespace {

using Words = std::vector<std::string>;
using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::StartsWith;

constexpr uid_t kAlice = 61001;
constexpr uid_t kBob = 61002;

std::string dump_route(pid_t pid) { return fmt::format("/v1/dump?pid={}", pid); }

Reply capture_as(const Daemon& daemon, uid_t user, pid_t pid, const std::string& more = "") {
  return daemon.curl("/v1/captures", {"--data", start_body(pid, more)}, as_user(user));
}

class OrdinaryUser : public ::testing::Test {
 protected:
  void SetUp() override {
    REQUIRE_ROOT();
    daemon_ = std::make_unique<Daemon>();
  }

  std::unique_ptr<Daemon> daemon_;
};

// Under Yama a user may not ptrace a process that their client did not start.
class OrdinaryUserWithoutYama : public OrdinaryUser {
 protected:
  void SetUp() override {
    if (os::read_yama_scope() != 0) GTEST_SKIP() << "needs kernel.yama.ptrace_scope = 0";
    OrdinaryUser::SetUp();
  }
};

TEST_F(OrdinaryUser, SeesAndDumpsJustWhatTheKernelWouldLetThemPtrace) {
  const Words own_namespace{"/usr/bin/unshare", "--user", "--map-root-user"};
  const std::vector<Words> wrappers{
      as_user(kAlice),
      as_user(kAlice),  // and not dumpable
      {},
      as_user(kBob),
      {"/usr/bin/setpriv", "--reuid=61001", "--regid=61002", "--clear-groups"},
      {"/usr/bin/setpriv", "--ruid=61001", "--regid=61001", "--clear-groups"},
      as_user(kAlice, {"--clear-groups", "--inh-caps=+kill", "--ambient-caps=+kill"}),
      as_user(kAlice) + own_namespace,
      as_user(kBob) + own_namespace,
  };
  std::list<Target> targets;
  if (run(wrappers.back() + Words{"/bin/true"}).status != 0) {
    GTEST_SKIP() << "needs user namespaces for ordinary users";
  }
  for (const Words& wrapper : wrappers) targets.emplace_back(wrapper);
  std::next(targets.begin())->order("hide");
  daemon_->await_watched(targets.back().pid());

  const auto visible = daemon_->processes(as_user(kAlice));
  const auto all = proto::decode_recording(daemon_->curl("/v1/dump", {}, as_user(kAlice)).body, "");
  int number = 0;
  for (const Target& target : targets) {
    SCOPED_TRACE(number++);
    const bool allowed = kernel_lets_ptrace(kAlice, target.pid());
    EXPECT_EQ(visible.contains(target.pid()), allowed);
    EXPECT_EQ(daemon_->curl(dump_route(target.pid()), {}, as_user(kAlice)).status,
              allowed ? 200 : 403);
    EXPECT_EQ(capture_as(*daemon_, kAlice, target.pid()).status, allowed ? 201 : 403);
    EXPECT_EQ(all && std::ranges::count(all->processes(), target.pid(), &proto::Process::pid) > 0,
              allowed);
  }
}

TEST_F(OrdinaryUser, LearnsNothingOfOthersFromErrorsStatusOrLists) {
  Target roots;
  const std::string id = daemon_->start(roots.pid());
  const auto refused = [&](pid_t pid) {
    // With the word before it, since a PID can be 403.
    return absl::StrReplaceAll(error_of(capture_as(*daemon_, kAlice, pid)) +
                                   error_of(daemon_->curl(dump_route(pid), {}, as_user(kAlice))),
                               {{fmt::format("process {}", pid), "process PID"}});
  };
  EXPECT_THAT(refused(roots.pid()), StartsWith("403 denied: you have no process PID"));
  EXPECT_EQ(refused(roots.pid()), refused(2147483647));

  const auto status =
      from_json<proto::DaemonStatus>(daemon_->curl("/v1/status", {}, as_user(kAlice)));
  EXPECT_TRUE(status.restricted());
  EXPECT_EQ(status.running_captures() + status.scope_pid() + status.events() +
                status.agent().watched_processes(),
            0);
  EXPECT_THAT(daemon_->curl("/v1/captures", {}, as_user(kAlice)).body, Not(HasSubstr(id)));
  for (const auto& [method, tail] :
       {std::pair{"GET", ""}, {"GET", "/recording"}, {"POST", "/stop"}, {"DELETE", ""}}) {
    EXPECT_EQ(
        daemon_->curl("/v1/captures/" + id + tail, {"--request", method}, as_user(kAlice)).status,
        404);
  }
  EXPECT_EQ(daemon_->get(id).state(), proto::Capture::STATE_RUNNING);
  EXPECT_THAT(daemon_->cli({"ps"}, as_user(kAlice)).out,
              AllOf(HasSubstr("could ptrace"), Not(HasSubstr("on_demand"))));
}

TEST_F(OrdinaryUserWithoutYama, CapturesTheirOwnProcessWithinTheBudgetAndTheirQuota) {
  Target own(as_user(kAlice));
  daemon_->await_watched(own.pid());
  const auto capture =
      from_json<proto::Capture>(capture_as(*daemon_, kAlice, own.pid(), kAskForProbes));
  EXPECT_TRUE(capture.within_budget());
  const HeapTotals truth = own.allocate(3, 2, 100);
  const std::string route = "/v1/captures/" + capture.id() + "/recording";
  const auto recording =
      proto::decode_recording(daemon_->curl(route, {}, as_user(kAlice)).body, "");
  ASSERT_TRUE(recording);
  EXPECT_EQ(totals_of(*recording), truth);
  EXPECT_EQ(daemon_->curl(route, {}, as_user(kBob)).status, 404);

  for (int more = 0; more < 3; ++more)
    EXPECT_EQ(capture_as(*daemon_, kAlice, own.pid()).status, 201);
  EXPECT_THAT(error_of(capture_as(*daemon_, kAlice, own.pid())),
              StartsWith("429 limit: 4 captures"));
  Target bobs(as_user(kBob));
  EXPECT_EQ(capture_as(*daemon_, kBob, bobs.pid()).status, 201);

  own.child().send("0 1000000000 16\n");
  EXPECT_EQ(daemon_->await_finish(capture.id()).ending(), proto::Recording::ENDING_OVER_BUDGET);
}

TEST_F(OrdinaryUserWithoutYama, HasACaptureByHooksEndedWhenEvenSamplingCostsTooMuch) {
  Target own(as_user(kAlice));
  daemon_->await_watched(own.pid());
  const std::string id =
      from_json<proto::Capture>(capture_as(*daemon_, kAlice, own.pid(), R"("sample_bytes": 1)"))
          .id();
  EXPECT_EQ(own.patch_in_malloc(), Patch::kJump);
  own.child().send("0 100000000000 16\n");
  EXPECT_EQ(daemon_->await_finish(id).ending(), proto::Recording::ENDING_OVER_BUDGET);
}

TEST_F(OrdinaryUserWithoutYama, CapturesOneProcessAtATimeAndDumpsOnlyTheirOwnOfAList) {
  Target own(as_user(kAlice));
  Target roots;
  daemon_->await_watched(own.pid());
  daemon_->await_watched(roots.pid());
  for (const std::string& more :
       Words{R"("children": true)", fmt::format(R"("more_pids": [{}])", roots.pid())}) {
    EXPECT_THAT(error_of(capture_as(*daemon_, kAlice, own.pid(), more)),
                AllOf(StartsWith("403 denied"), HasSubstr("--no-daemon")));
  }
  EXPECT_EQ(roots.patch_in_malloc(), Patch::kNone);

  const std::string route = fmt::format("/v1/dump?pids={},{}", roots.pid(), own.pid());
  const auto dump = proto::decode_recording(daemon_->curl(route, {}, as_user(kAlice)).body, "");
  ASSERT_TRUE(dump) << dump.error().message;
  ASSERT_EQ(dump->processes_size(), 1);
  EXPECT_EQ(dump->processes(0).pid(), own.pid());
}

TEST_F(OrdinaryUserWithoutYama, GetsNothingOfACaptureWhoseTargetLeftTheirReach) {
  const ScratchDir folder;
  const std::string setuid_program = public_copy(ON_DEMAND_PROGRAM, folder);
  ASSERT_EQ(chown(setuid_program.c_str(), kBob, kBob), 0);
  std::filesystem::permissions(setuid_program, std::filesystem::perms(04755));

  // /bin/true is gone before the daemon can look at it.
  for (const std::string& order : Words{"exec " + setuid_program, "exec /bin/true", "hide"}) {
    SCOPED_TRACE(order);
    Target own(as_user(kAlice));
    daemon_->await_watched(own.pid());
    const std::string id = from_json<proto::Capture>(capture_as(*daemon_, kAlice, own.pid())).id();
    own.allocate(2, 0, 10);
    own.order(order);
    proto::Capture capture;
    EXPECT_TRUE(eventually([&] {
      capture = from_json<proto::Capture>(daemon_->curl("/v1/captures/" + id, {}, as_user(kAlice)));
      return capture.state() >= proto::Capture::STATE_FINISHED || HasFailure();
    }));
    EXPECT_EQ(totals_of(capture), HeapTotals());
    EXPECT_THAT(error_of(daemon_->curl("/v1/captures/" + id + "/recording", {}, as_user(kAlice))),
                AllOf(StartsWith("403 denied"), HasSubstr("withheld")));
  }
}

TEST_F(OrdinaryUser, SeesEverythingWhileInTheAccessGroup) {
  Target roots;
  daemon_->await_watched(roots.pid());
  const Words member = as_user(kAlice, {"--groups=7,61002"});
  EXPECT_EQ(daemon_->curl(dump_route(roots.pid()), {}, member).status, 403);
  daemon_->reload(kPagesOnly + "[access]\ngroup = 61002\n");
  EXPECT_EQ(daemon_->curl(dump_route(roots.pid()), {}, member).status, 200);
  EXPECT_TRUE(daemon_->processes(as_user(kBob)).contains(roots.pid()));
  EXPECT_FALSE(from_json<proto::Capture>(capture_as(*daemon_, kBob, roots.pid())).within_budget());
  EXPECT_EQ(daemon_->curl(dump_route(roots.pid()), {}, as_user(kAlice)).status, 403);
  daemon_->reload(kPagesOnly);
  EXPECT_EQ(daemon_->curl(dump_route(roots.pid()), {}, member).status, 403);
}

TEST_F(OrdinaryUser, CannotUseUpAnotherUsersConnections) {
  const UniqueFd roots = daemon_->connect();
  const UniqueFd bobs = daemon_->connect(kBob);
  std::vector<UniqueFd> flood;
  flood.reserve(300);
  for (int i = 0; i < 300; ++i) flood.push_back(daemon_->connect(kAlice));
  EXPECT_EQ(daemon_->curl("/v1/status", {}, as_user(kBob)).status, 200);
  EXPECT_LE(std::ranges::count_if(flood, std::not_fn(was_closed)), 16);
  EXPECT_FALSE(was_closed(bobs));

  flood.clear();
  for (uid_t i = 0; i < 600; ++i) flood.push_back(daemon_->connect(62'000 + i));  // as with subuids
  EXPECT_EQ(daemon_->curl("/v1/status").status, 200);
  EXPECT_LE(std::ranges::count_if(flood, std::not_fn(was_closed)), 128);
  EXPECT_FALSE(was_closed(roots));
}

// As Documentation/admin-guide/LSM/Yama.rst has it.
TEST(Yama, NarrowsWhoMayAttach) {
  const os::Credentials plain{.in_our_user_namespace = true};
  const os::Credentials in_own_namespace{.namespace_owner = kAlice};
  for (int scope = 0; scope <= 3; ++scope) {
    EXPECT_EQ(os::check_yama(scope, plain, false).has_value(), scope == 0);
    EXPECT_EQ(os::check_yama(scope, plain, true).has_value(), scope <= 1);
    EXPECT_EQ(os::check_yama(scope, in_own_namespace, false).has_value(), scope <= 2);
  }
}

}  // namespace
}  // namespace alloctrace::testing
