// Captures through the real daemon, against the target's own totals.
#include <fmt/core.h>
#include <gmock/gmock.h>

#include <csignal>
#include <set>
#include <sstream>
#include <utility>

#include "daemon/http/capture_table.h"
#include "proto/recording_file.h"
#include "sources/ebpf/ebpf_source.h"
#include "tests/daemon/http/harness.h"
#include "tests/support/requirements.h"

namespace alloctrace::testing {
namespace {

using namespace std::chrono_literals;
using proto::Capture;
using proto::Recording;
using ::testing::AllOf;
using ::testing::ContainsRegex;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::StartsWith;

std::vector<std::string> cli_capture(const Daemon& daemon, pid_t pid) {
  return {kCliProgram, "capture",           "--socket", daemon.socket(),
          "--pid",     std::to_string(pid), "-o",       daemon.folder().path("out.alloctrace")};
}

std::set<pid_t> children_of(pid_t parent) {
  std::istringstream listed(run({"/usr/bin/pgrep", "--parent", std::to_string(parent)}).out);
  std::set<pid_t> children;
  for (pid_t child = 0; listed >> child;) children.insert(child);
  return children;
}

struct TimedCapture {
  std::string id;
  std::chrono::milliseconds duration;
};

// One during which `work` was done. On a machine that is too slow for `duration`, it lasts longer.
TimedCapture start_around(const Daemon& daemon, pid_t pid, std::chrono::milliseconds duration,
                          const std::function<void()>& work) {
  for (;; duration *= 2) {
    const auto asked = std::chrono::steady_clock::now();
    const std::string id =
        daemon.start(pid, fmt::format(R"("duration": "{} MS")", duration.count()));
    work();
    const bool still_runs = daemon.get(id).state() == Capture::STATE_RUNNING;
    if (still_runs || std::chrono::steady_clock::now() - asked < duration) return {id, duration};
    daemon.stop(id);
  }
}

// Hooks are what a request gets that does not choose.
class CaptureBy : public ::testing::TestWithParam<Patch> {
 protected:
  static std::string source() { return GetParam() == Patch::kBreakpoint ? kAskForProbes : ""; }
  static std::string source_and(const std::string& more) {
    return source().empty() ? more : source() + ", " + more;
  }
};

INSTANTIATE_TEST_SUITE_P(Each, CaptureBy, ::testing::Values(Patch::kJump, Patch::kBreakpoint),
                         ::testing::PrintToStringParamName());

// With a libc of its own, each capture has new events; and each hit is at the same address.
TEST_P(CaptureBy, OneAfterAnotherEachSeeAThreadThatOnlyLeaks) {
  REQUIRE_ROOT();
  const ScratchDir libraries;
  std::filesystem::copy_file("/lib/x86_64-linux-gnu/libc.so.6", libraries.path("libc.so.6"));
  Target target({"/usr/bin/env", "LD_LIBRARY_PATH=" + libraries.path()});
  Daemon daemon(target.pid());
  for (int round = 0; round < 3; ++round) {
    const std::string id = daemon.start(target.pid(), source());
    target.allocate(10, 0, 100);
    EXPECT_EQ(totals_of(daemon.stop(id)), (HeapTotals{10, 1000})) << round;
    ASSERT_TRUE(target.is_unpatched_soon());
  }
}

TEST_P(CaptureBy, IsStartedReadStoppedAndDeleted) {
  REQUIRE_ROOT();
  Target target;
  Daemon daemon(target.pid());
  const Reply created = daemon.post("/v1/captures", start_body(target.pid(), source()));
  const auto started = from_json<Capture>(created);
  const std::string& id = started.id();
  ASSERT_EQ(created.status, 201);
  EXPECT_THAT(created.head, HasSubstr("Location: /v1/captures/" + id));
  EXPECT_EQ(started.state(), Capture::STATE_RUNNING);
  EXPECT_EQ(started.process_name(), "on_demand");
  EXPECT_EQ(target.patch_in_malloc(), GetParam());

  const HeapTotals first = target.allocate(100, 50, 1000);
  const Recording so_far = daemon.recording(id);
  EXPECT_EQ(totals_of(so_far), first);
  EXPECT_EQ(so_far.ending(), Recording::ENDING_STILL_RUNNING);
  EXPECT_TRUE(eventually([&] { return totals_of(daemon.get(id)) == first; }));
  EXPECT_EQ(daemon.status().running_captures(), 1);
  EXPECT_EQ(daemon.status().traced_processes(), 1);

  const HeapTotals second = target.allocate(7, 3, 24);
  const Capture stopped = daemon.stop(id);
  EXPECT_EQ(stopped.state(), Capture::STATE_FINISHED);
  EXPECT_EQ(stopped.ending(), Recording::ENDING_STOPPED);
  EXPECT_EQ(totals_of(stopped), second);
  EXPECT_TRUE(target.is_unpatched_soon());

  target.allocate(5, 5, 64);
  EXPECT_EQ(daemon.stop(id).DebugString(), stopped.DebugString());
  EXPECT_EQ(totals_of(daemon.recording(id)), second);
  EXPECT_EQ(daemon.status().kept_bytes(),
            daemon.curl("/v1/captures/" + id + "/recording").body.size());

  EXPECT_EQ(daemon.curl("/v1/captures/" + id, {"--request", "DELETE"}).status, 204);
  EXPECT_THAT(error_of(daemon.curl("/v1/captures/" + id)), StartsWith("404 not_found"));
  EXPECT_EQ(daemon.status().finished_captures(), 0);

  const std::string unwanted = daemon.start(target.pid(), source());
  EXPECT_EQ(daemon.curl("/v1/captures/" + unwanted, {"--request", "DELETE"}).status, 204);
  EXPECT_TRUE(target.is_unpatched_soon());
}

TEST(Capture, IsServedInEveryForm) {
  REQUIRE_ROOT();
  Target target;
  Daemon daemon;
  proto::StartCaptureRequest request;
  request.set_pid(target.pid());
  Capture started;
  ASSERT_TRUE(started.ParseFromString(daemon
                                          .post("/v1/captures", request.SerializeAsString(),
                                                {"-H", "Content-Type: application/x-protobuf", "-H",
                                                 "Accept: application/protobuf"})
                                          .body));
  const HeapTotals truth = target.allocate(30, 12, 500);
  daemon.stop(started.id());
  const std::string route = "/v1/captures/" + started.id() + "/recording";

  const Reply json =
      daemon.curl(route, {"-H", "Accept: application/x-protobuf;q=0.2, Application/JSON"});
  EXPECT_THAT(json.head, HasSubstr("Content-Type: application/json"));
  EXPECT_EQ(totals_of(from_json<Recording>(json)), truth);
  Recording message;
  ASSERT_TRUE(
      message.ParseFromString(daemon.curl(route, {"-H", "Accept: application/x-protobuf"}).body));
  EXPECT_EQ(totals_of(message), truth);

  EXPECT_THAT(daemon.curl(route + "?format=folded").body,
              HasSubstr(fmt::format("main;keep_block {}\n", truth.live_bytes)));
  EXPECT_THAT(daemon.curl(route + "?format=FOLDED&view=allocated&unit=count&lines").body,
              ContainsRegex("churn_block \\([^)]*on_demand.c:[0-9]+\\) 12\n"));
  EXPECT_THAT(daemon.curl(route + "?view=peak").body, HasSubstr("keep_block"));
  EXPECT_THAT(daemon.curl(route + "?format=json").body,
              AllOf(StartsWith("{"), HasSubstr("keep_block")));
  EXPECT_THAT(daemon.curl(route + "?format=pprof").body, StartsWith("\x1f\x8b"));
  EXPECT_THAT(error_of(daemon.curl(route + "?format=gif")),
              AllOf(StartsWith("400 invalid: format"), HasSubstr("folded")));
  EXPECT_THAT(error_of(daemon.curl(route + "?veiw=peak")), StartsWith("400 invalid: veiw"));
}

TEST_P(CaptureBy, RunsBesideOthersOfTheSameAndOfAnotherProcess) {
  REQUIRE_ROOT();
  Target one;
  Target other;
  Daemon daemon;
  const std::string exact = daemon.start(one.pid(), source());
  const std::string sampled = daemon.start(one.pid(), source_and(R"("sample_bytes": "16K")"));
  const std::string separate = daemon.start(other.pid(), source());
  const auto list = from_json<proto::CaptureList>(daemon.curl("/v1/captures"));
  ASSERT_EQ(list.captures_size(), 3);
  EXPECT_EQ(list.captures(1).id(), sampled);

  const HeapTotals first = one.allocate(500, 20, 2000);
  const HeapTotals others = other.allocate(11, 22, 33);
  EXPECT_EQ(totals_of(daemon.stop(exact)), first);
  EXPECT_EQ(one.patch_in_malloc(), GetParam());

  const HeapTotals second = one.allocate(10'000, 0, 2000);
  daemon.stop(sampled);
  const Recording estimate = daemon.recording(sampled);
  EXPECT_EQ(estimate.sample_bytes(), 16384);
  // About 1,150 samples: a fifth is seven standard deviations.
  EXPECT_NEAR(totals_of(estimate).live_bytes, second.live_bytes, second.live_bytes / 5.0);
  EXPECT_TRUE(one.is_unpatched_soon());
  EXPECT_EQ(other.patch_in_malloc(), GetParam());
  EXPECT_EQ(totals_of(daemon.stop(separate)), others);
}

TEST(Capture, EndsAtItsDurationWhileItIsBeingRead) {
  REQUIRE_ROOT();
  Target target;
  Daemon daemon(target.pid());
  const TimedCapture timed =
      start_around(daemon, target.pid(), 1500ms, [&] { target.allocate(3, 4, 5); });
  const std::string& id = timed.id;
  Recording recording;
  ASSERT_TRUE(eventually([&] {
    recording = daemon.recording(id);
    return recording.ending() != Recording::ENDING_STILL_RUNNING;
  }));
  EXPECT_EQ(recording.ending(), Recording::ENDING_DURATION_ELAPSED);
  EXPECT_GE(recording.duration_ns(), std::chrono::nanoseconds(timed.duration).count());
  EXPECT_EQ(totals_of(recording), (HeapTotals{7, 15}));
  EXPECT_TRUE(target.is_unpatched_soon());
  EXPECT_EQ(daemon.stop(id).ending(), Recording::ENDING_DURATION_ELAPSED);
}

TEST(Capture, EndsAtItsDurationWhileAnotherIsStuckInNaming) {
  REQUIRE_ROOT();
  Target one;
  Target other;
  Daemon daemon;
  // Hooks would start the worker that names frames before it can be told from the others.
  const std::string stuck = daemon.start(one.pid(), kAskForProbes);
  one.allocate(1, 0, 8);
  // Only the worker that names frames is stopped: ingest waits for the one that makes tables.
  const std::set<pid_t> earlier = children_of(daemon.child().pid());
  daemon.recording(stuck);
  std::set<pid_t> symbolizers = children_of(daemon.child().pid());
  for (const pid_t child : earlier) symbolizers.erase(child);
  ASSERT_FALSE(symbolizers.empty());
  const TimedCapture timed =
      start_around(daemon, other.pid(), 1s, [&] { other.allocate(2, 2, 16); });

  for (const pid_t symbolizer : symbolizers) kill(symbolizer, SIGSTOP);
  one.allocate(0, 1, 8);
  one.child().finish();
  EXPECT_TRUE(other.is_unpatched_soon());
  EXPECT_TRUE(eventually([&] { return daemon.get(stuck).state() == Capture::STATE_FINISHING; }));
  other.allocate(3, 3, 16);
  for (const pid_t symbolizer : symbolizers) kill(symbolizer, SIGCONT);
  EXPECT_EQ(totals_of(daemon.recording(timed.id)), (HeapTotals{4, 32}));
}

TEST(Capture, EndsWithItsTarget) {
  REQUIRE_ROOT();
  Target target;
  Daemon daemon;
  const std::string id = daemon.start(target.pid(), R"("duration": 3600)");
  const HeapTotals truth = target.allocate(40, 2, 128);
  target.child().signal(SIGKILL);
  EXPECT_EQ(daemon.await_finish(id).ending(), Recording::ENDING_TARGET_EXITED);
  const Recording recording = daemon.recording(id);
  EXPECT_EQ(totals_of(recording), truth);
  ASSERT_EQ(recording.processes_size(), 1);
  EXPECT_EQ(recording.processes(0).signal(), SIGKILL);
}

TEST(Capture, LastsAsLongAsItsLeaseIsRenewed) {
  REQUIRE_ROOT();
  Target target;
  Daemon daemon(target.pid());
  std::string neglected;
  Capture renewed;
  Capture stopped;
  // A lease rightly runs out when the test is held up for as long. Then it takes a longer one.
  for (auto lease = 2s;; lease *= 2) {
    auto lap_began = std::chrono::steady_clock::now();
    bool held_up = false;
    // Each lap has one renewal, so two of those can be two laps apart.
    const auto end_lap = [&] {
      const auto now = std::chrono::steady_clock::now();
      if (2 * (now - std::exchange(lap_began, now)) >= lease) held_up = true;
    };
    const std::string terms = fmt::format(R"("lease": "{}s")", lease.count());
    const uint64_t finished_before = daemon.status().finished_captures();
    const std::string id = daemon.start(target.pid(), terms);
    end_lap();
    neglected = daemon.start(target.pid(), terms);
    ASSERT_TRUE(eventually([&] {
      daemon.get(id);
      end_lap();
      return daemon.status().finished_captures() > finished_before;
    }));
    renewed = daemon.get(id);
    end_lap();
    stopped = daemon.stop(id);
    end_lap();
    if (!stopped.lease_expired() || !held_up) break;
    daemon.stop(neglected);
  }
  EXPECT_EQ(renewed.state(), Capture::STATE_RUNNING);
  EXPECT_TRUE(daemon.get(neglected).lease_expired());
  EXPECT_EQ(daemon.get(neglected).ending(), Recording::ENDING_STOPPED);
  EXPECT_FALSE(stopped.lease_expired());
  EXPECT_TRUE(target.is_unpatched_soon());
}

TEST(CliCapture, GoesThroughTheDaemonAndLeavesNothingThere) {
  REQUIRE_ROOT();
  Target target;
  Daemon daemon;
  Child cli(cli_capture(daemon, target.pid()));
  ASSERT_TRUE(cli.await("Capturing")) << cli.err();
  const auto list = from_json<proto::CaptureList>(daemon.curl("/v1/captures"));
  ASSERT_EQ(list.captures_size(), 1);
  EXPECT_GT(list.captures(0).lease().seconds(), 0);  // for the case that it is killed

  const HeapTotals truth = target.allocate(20, 30, 400);
  cli.signal(SIGINT);
  const Outcome outcome = cli.finish();
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  const auto recording = proto::read_recording(daemon.folder().path("out.alloctrace"));
  ASSERT_TRUE(recording) << recording.error().message;
  EXPECT_EQ(totals_of(*recording), truth);
  EXPECT_EQ(from_json<proto::CaptureList>(daemon.curl("/v1/captures")).captures_size(), 0);
}

TEST(CliCapture, ReportsTheDaemonsRefusalAndItsDeath) {
  REQUIRE_ROOT();
  Target inside;
  Target outside;
  Daemon daemon(inside.pid());
  std::vector<std::string> brief = cli_capture(daemon, outside.pid());
  brief.insert(brief.end(), {"--duration", "100ms"});
  const Outcome refused = run(brief);
  EXPECT_NE(refused.status, 0);
  EXPECT_THAT(refused.err, HasSubstr("outside the daemon's scope"));

  Child cli(cli_capture(daemon, inside.pid()));
  ASSERT_TRUE(cli.await("Capturing")) << cli.err();
  daemon.child().signal(SIGKILL);
  const Outcome orphaned = cli.finish();
  EXPECT_EQ(orphaned.status, 1);
  EXPECT_THAT(orphaned.err, HasSubstr("the daemon on " + daemon.socket()));
}

// The daemon's own limits would take minutes to reach, so these use its table with smaller ones.
class CaptureLimits : public ::testing::Test {
 protected:
  void SetUp() override {
    REQUIRE_ROOT();
    auto engine = ebpf::create_engine({.buffer_bytes = engine::kMinBufferBytes});
    ASSERT_TRUE(engine) << engine.error().message;
    engine_ = *std::move(engine);
  }

  Result<daemon::CaptureTable::Session> start(daemon::CaptureTable& table) {
    const auto pinned =
        std::make_shared<os::PinnedProcess>(os::PinnedProcess::open(target_.pid()).value());
    return table.start(root_, {.pid = target_.pid()},
                       [&] { return daemon::Authorization{pinned}; });
  }

  daemon::CaptureTable::Session record(daemon::CaptureTable& table) {
    auto session = start(table).value();
    session->stop();
    return session;
  }

  const daemon::Caller root_{.privileged = true};
  Target target_;
  std::unique_ptr<engine::Engine> engine_;
};

TEST_F(CaptureLimits, BoundTheNumberRunningAndTheNumberKept) {
  daemon::CaptureTable table(*engine_, {.privileged = {2, 1, 1 << 20}});
  const auto lasting = start(table).value();
  const auto older = start(table).value();
  const auto refused = start(table);
  ASSERT_FALSE(refused);
  EXPECT_EQ(refused.error().kind, ErrorKind::kLimit);

  older->stop();
  const auto newer = record(table);
  EXPECT_TRUE(eventually([&] { return !table.find(root_, older->id()); }));
  EXPECT_THAT(table.list(root_), ElementsAre(lasting, newer));
}

TEST_F(CaptureLimits, BoundBytesButSpareTheNewestUntilItIsOld) {
  daemon::CaptureTable table(*engine_, {.privileged = {32, 64, 1}});
  const auto older = start(table).value();
  const auto newer = start(table).value();
  older->stop();
  newer->stop();
  EXPECT_TRUE(eventually([&] { return !table.find(root_, older->id()); }));
  EXPECT_THAT(table.list(root_), ElementsAre(newer));

  daemon::CaptureTable brief(*engine_, {.privileged = {32, 64, 1}, .finished_age = 1s});
  const auto finished = record(brief)->finished().value_or(daemon::CaptureSession::Finished());
  EXPECT_GT(finished.bytes, 1);
  EXPECT_TRUE(eventually([&] { return brief.list(root_).empty(); }));
  EXPECT_GE(std::chrono::steady_clock::now() - finished.at, 1s);
}

}  // namespace
}  // namespace alloctrace::testing
