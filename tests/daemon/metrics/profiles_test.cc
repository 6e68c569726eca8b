#include <chrono>
#include <csignal>
#include <set>

#include "daemon/metrics/live_profile.h"
#include "tests/daemon/metrics/scraped.h"

namespace alloctrace::testing {
namespace {

using ::testing::AllOf;
using ::testing::ContainsRegex;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

constexpr auto kProbed = proto::WatchedProcess::SOURCE_PROBES;

Words types_of(const Pprof& profile) {
  Words types;
  for (const auto& type : profile.message.sample_type()) {
    types.push_back(profile.text(type.type()) + "/" + profile.text(type.unit()));
  }
  return types;
}

// What Parca checks before it takes a profile, and what Alloy relies on.
void expect_sound(const Pprof& profile) {
  const proto::pprof::Profile& message = profile.message;
  const auto expect_sequential = [](const auto& entries) {
    uint64_t id = 0;
    for (const auto& entry : entries) EXPECT_EQ(entry.id(), ++id);
  };
  expect_sequential(message.mapping());
  expect_sequential(message.location());
  expect_sequential(message.function());
  EXPECT_EQ(profile.text(0), "");
  EXPECT_EQ(profile.text(message.period_type().type()), "space");
  EXPECT_EQ(profile.text(message.period_type().unit()), "bytes");
  std::set<uint64_t> addresses;
  for (const auto& location : message.location()) {
    const auto& mapping = message.mapping().at(static_cast<int>(location.mapping_id() - 1));
    EXPECT_TRUE(mapping.has_functions());
    EXPECT_GE(location.address(), mapping.memory_start());
    EXPECT_LT(location.address(), mapping.memory_limit());
    EXPECT_TRUE(addresses.insert(location.address()).second);
  }
  for (const auto& sample : message.sample()) {
    EXPECT_EQ(sample.value_size(), message.sample_type_size());
    EXPECT_NE(profile.label(sample, "service"), "");
  }
}

TEST(Profiles, FollowTheScrapersConventionsAndNeverFall) {
  REQUIRE_ROOT();
  Daemon daemon(getpid(), kExactHeaps);
  Watcher watcher(daemon);
  Service first("shop");
  Service second("shop");
  Service other("mail");
  for (Service* service : {&first, &second, &other}) {
    daemon.await_watched(service->pid(), kProbed);
    service->order("keep 10 100000");
    service->order("churn 20 5000");
  }
  watcher.scrape();
  const Pprof host(daemon.curl("/debug/pprof/heap?gc=1"));
  expect_sound(host);
  EXPECT_THAT(types_of(host), ElementsAre("alloc_objects/count", "alloc_space/bytes",
                                          "inuse_objects/count", "inuse_space/bytes"));
  EXPECT_EQ(host.text(host.message.default_sample_type()), "inuse_space");
  EXPECT_EQ(host.message.duration_nanos(), 0);
  EXPECT_NEAR(static_cast<double>(host.message.time_nanos()) / 1e9,
              static_cast<double>(time(nullptr)), 60);
  EXPECT_EQ(host.sum("shop", "keep_block"), (Pprof::Values{20, 2'000'000, 20, 2'000'000}));
  EXPECT_EQ(host.sum("mail", "churn_block"), (Pprof::Values{20, 100'000, 0, 0}));

  const Pprof one(daemon.curl(fmt::format("/debug/pprof/allocs?pid={}", first.pid())));
  EXPECT_EQ(one.sum(""), (Pprof::Values{30, 1'100'000, 10, 1'000'000}));
  EXPECT_EQ(one.text(one.message.default_sample_type()), "alloc_space");
  EXPECT_EQ(one.label(one.message.sample(0), "process"), "shop");
  EXPECT_EQ(one.text(one.message.mapping(0).filename()), first.path());
  const std::string build_id = one.text(one.message.mapping(0).build_id());
  EXPECT_THAT(run({"/usr/bin/readelf", "-n", first.path()}).out,
              HasSubstr("Build ID: " + build_id + "\n"));

  const auto before =
      Pprof(daemon.curl("/debug/pprof/allocs?service=shop")).allocated_by_identity();
  second.order("churn 7 5000");
  second.child().finish();
  Series series = watcher.scrape();
  const Pprof later(daemon.curl("/debug/pprof/allocs?service=shop"));
  auto after = later.allocated_by_identity();
  EXPECT_EQ(before.size(), 4);
  for (const auto& [identity, bytes] : before) EXPECT_GE(after[identity], bytes) << identity;
  EXPECT_EQ(later.sum(""), (Pprof::Values{67, 2'235'000, 10, 1'000'000}));
  EXPECT_EQ(series[of_service("allocated_bytes_total", "shop")], 2'235'000);
}

TEST(Profiles, GiveCodeTheSameAddressesAfterARestartAndInAReport) {
  REQUIRE_ROOT();
  Service service("shop");
  std::vector<std::map<std::string, int64_t>> seen;
  for (int start = 0; start < 2; ++start) {
    Daemon daemon(service.pid(), kExactHeaps);
    daemon.await_watched(service.pid(), kProbed);
    service.order("churn 3 5000");
    const Pprof live(daemon.curl("/debug/pprof/allocs"));
    seen.push_back(live.allocated_by_identity());
    const Pprof report(daemon.curl("/v1/dump?format=pprof&view=allocated"));
    EXPECT_EQ(report.message.location(0).address(), live.message.location(0).address());
    EXPECT_EQ(report.message.duration_nanos(), 0);
  }
  EXPECT_EQ(seen[0].size(), 1);
  EXPECT_EQ(seen[0], seen[1]);
}

TEST(Profiles, GiveTheChangeOverSomeSeconds) {
  REQUIRE_ROOT();
  Service service("shop");
  Daemon daemon(service.pid(), kExactHeaps);
  daemon.await_watched(service.pid(), kProbed);
  service.order("keep 10 100000");
  EXPECT_EQ(Pprof(daemon.curl("/debug/pprof/allocs?seconds=1")).sum(""), Pprof::Values{});

  const auto began = std::chrono::steady_clock::now();
  service.order("leak");
  Reply reply;
  Pprof::Values sum{};
  // The program may get no CPU for a whole second.
  ASSERT_TRUE(eventually([&] {
    reply = daemon.curl("/debug/pprof/allocs?seconds=1");
    sum = Pprof(reply).sum("shop", "keep_block");
    return sum[0] != 0 || HasFailure();
  }));
  const auto leaking_for = std::chrono::steady_clock::now() - began;
  const Pprof delta(reply);
  expect_sound(delta);
  EXPECT_GE(delta.message.duration_nanos(), 1'000'000'000);
  EXPECT_GT(sum[0], 0);
  EXPECT_LE(sum[0], leaking_for / std::chrono::milliseconds(20));
  EXPECT_EQ(sum, (Pprof::Values{sum[0], sum[0] * 98'304, sum[0], sum[0] * 98'304}));

  for (const char* query : {"seconds=0", "seconds=601", "seconds=x", "pid=1&pid=2", "debug=1"}) {
    EXPECT_EQ(daemon.curl(std::string("/debug/pprof/heap?") + query).status, 400) << query;
  }
  EXPECT_EQ(daemon.curl("/debug/pprof/goroutine").status, 404);
}

// Of a service whose processes all end between two snapshots.
class EndedStacks : public ::testing::Test {
 protected:
  static constexpr uint64_t kMinuteNs = 60'000'000'000;

  daemon::StackFigureSet at_minute(uint64_t minute, uint64_t blocks) {
    daemon::MetricsSnapshot snapshot{.taken_ns = minute * kMinuteNs};
    if (blocks != 0) snapshot.counted[{"job"}].allocated = {blocks * 100, blocks};
    return history.add(std::move(snapshot), {}, idle);
  }
  static Pprof::Values allocated(const daemon::StackFigureSet& now,
                                 const daemon::StackFigureSet* before) {
    daemon::ProfileLimiter limiter;
    const auto body = daemon::write_live_profile(daemon::ProfileKind::kAllocs, {}, now, before,
                                                 proto::Effort::kLeast, limiter);
    return Pprof(Reply{200, "", body.value()}).sum("job");
  }

  daemon::HeapHistory history;
  daemon::IdlePeriod idle;
};

TEST_F(EndedStacks, AreShownForFiveMinutesOrUntilALongerChangeEnds) {
  at_minute(1, 50);
  EXPECT_EQ(allocated(at_minute(6, 0), nullptr), (Pprof::Values{50, 5000}));
  const auto before = at_minute(7, 0);
  EXPECT_EQ(allocated(before, nullptr), Pprof::Values{});

  idle.cover_delta(7 * kMinuteNs, 10 * kMinuteNs);
  at_minute(8, 3);
  idle.cover_delta(9 * kMinuteNs, kMinuteNs);
  at_minute(15, 0);
  EXPECT_EQ(allocated(at_minute(17, 0), &before), (Pprof::Values{3, 300}));
  EXPECT_EQ(allocated(at_minute(18, 0), nullptr), Pprof::Values{});
}

TEST_F(EndedStacks, LeaveTheirOldTotalOutOfAChangeWhenTheyReturn) {
  const auto shown = at_minute(1, 50);
  const auto dormant = at_minute(20, 0);
  const auto back = at_minute(21, 3);
  const auto later = at_minute(22, 4);
  EXPECT_EQ(allocated(dormant, nullptr), Pprof::Values{});
  EXPECT_EQ(allocated(back, nullptr), (Pprof::Values{53, 5300}));
  EXPECT_EQ(allocated(back, &dormant), (Pprof::Values{3, 300}));
  EXPECT_EQ(allocated(back, &shown), (Pprof::Values{3, 300}));
  EXPECT_EQ(allocated(later, &back), (Pprof::Values{4, 400}));
}

TEST(Profiles, DoNotKeepTheDaemonFromStopping) {
  REQUIRE_ROOT();
  Service service("shop");
  Daemon daemon(service.pid());
  std::vector<UniqueFd> waiting;
  const auto fill = [&] {
    for (int i = 0; i < 9; ++i) {
      EXPECT_TRUE(write_all(waiting.emplace_back(daemon.connect()).get(),
                            "GET /debug/pprof/heap?seconds=600 HTTP/1.1\r\nHost: x\r\n\r\n", ""));
    }
  };
  const auto status = [&] { return daemon.curl("/debug/pprof/heap?seconds=1").status; };
  // The request that asks may take a place that one of those was meant for.
  const auto is_full = [&] {
    fill();
    return status() == 429;
  };
  EXPECT_TRUE(eventually(is_full));
  waiting.clear();
  EXPECT_TRUE(eventually([&] { return status() == 200; }));
  EXPECT_TRUE(eventually(is_full));
  daemon.child().signal(SIGTERM);
  EXPECT_TRUE(eventually([&] { return !daemon.child().running(); }));
}

TEST(Profiles, DoNotPassTheCHeapOfAGoProgramOffAsItsWholeHeap) {
  REQUIRE_ROOT();
  const ScratchDir folder;
  // Debian's is linked with libc.
  Child go({"/usr/bin/prometheus", "--config.file=/dev/null", "--web.listen-address=127.0.0.1:0",
            "--storage.tsdb.path=" + folder.path()});
  Daemon daemon(go.pid(), kExactHeaps);
  EXPECT_THAT(daemon.await_watched(go.pid(), kProbed).reason(), HasSubstr("Go's own heap"));
  EXPECT_EQ(Watcher(daemon).scrape().at(of_service("heap_coverage_ratio", "prometheus")), 0);
  EXPECT_THAT(
      Pprof(daemon.curl("/debug/pprof/heap")).message.DebugString(),
      AllOf(HasSubstr("an allocator that is not seen"), HasSubstr("those of its start-up")));
}

TEST(Profiles, OpenInGoToolPprofWithResidentMemoryForAProcessWithoutProbes) {
  REQUIRE_ROOT();
  Service service("shop");
  service.order("keep 200 100000");
  Daemon daemon(service.pid(), kPagesOnly + kListening);
  service.order("keep 400 100000");
  const Pprof resident(daemon.curl("/debug/pprof/resident"));
  expect_sound(resident);
  // malloc itself touches one page of each block, and chance decides how many of those are sampled.
  const auto bytes = [&](const char* function) {
    return static_cast<double>(resident.sum_through("shop", function)[1]);
  };
  EXPECT_NEAR(static_cast<double>(resident.sum("shop")[1]), service.bytes_of("RssAnon"), 2e6);
  EXPECT_NEAR(bytes("keep_block"), 40e6, 4e6);
  EXPECT_NEAR(bytes("[older than the agent, or inherited]"), 20e6, 4e6);

  const ScratchDir home;
  const auto pprof = [&](const std::string& route) {
    const Outcome outcome =
        run({"/usr/bin/go", "tool", "pprof", "-top", "-unit=MB", url_of(daemon) + route}, "",
            {"PPROF_TMPDIR=" + home.path()});
    return outcome.out + outcome.err;
  };
  EXPECT_THAT(pprof("/debug/pprof/resident"),
              AllOf(HasSubstr("Type: resident_space"), HasSubstr("File: shop"),
                    ContainsRegex("3[4-9][.0-9]*MB +[.0-9]+% +keep_block")));
  EXPECT_THAT(pprof("/debug/pprof/heap"), HasSubstr("1 of 1 processes is not being followed"));
  EXPECT_THAT(pprof("/debug/pprof/heap?service=mail"),
              HasSubstr("watches no process of the service 'mail'"));

  daemon.reload(kExactHeaps + kListening);
  daemon.await_watched(service.pid(), kProbed);
  service.order("keep 3 1048576");
  EXPECT_THAT(pprof("/debug/pprof/heap?service=shop"),
              AllOf(HasSubstr("Type: inuse_space"), ContainsRegex("3MB +100% +keep_block")));
}

}  // namespace
}  // namespace alloctrace::testing
