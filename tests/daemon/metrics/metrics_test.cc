#include <csignal>
#include <nlohmann/json.hpp>
#include <random>

#include "daemon/agent/process_row.h"
#include "daemon/metrics/service_table.h"
#include "tests/daemon/metrics/scraped.h"

namespace alloctrace::testing {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;
using Watched = proto::WatchedProcess;

TEST(ServiceTable, CountsEverythingOnceAndNeverFallsAsTheShownServicesChange) {
  std::mt19937 random(8);
  daemon::ServiceTable table;
  std::map<std::string, uint64_t> latest;
  uint64_t counted = 0;
  size_t returns = 0;
  daemon::ServiceSet before;
  for (uint64_t minute = 1; minute < 2000; ++minute) {
    daemon::MetricsSnapshot snapshot;
    uint64_t resident_bytes = 0;
    for (int i = 0; i < 6; ++i) {
      const daemon::Labels labels{fmt::format("service {}", random() % 12)};
      ++snapshot.counted[labels].failures;
      ++counted;
      if (random() % 4 == 0) continue;  // it has ended since
      daemon::ProcessMetrics& process = snapshot.processes.emplace_back();
      process.labels = labels;
      process.row.set_resident_bytes(uint64_t{1} << random() % 30);
      resident_bytes += process.row.resident_bytes();
    }
    const daemon::ServiceSet set = table.update(snapshot, 3, minute * 60'000'000'000);
    ASSERT_LE(set.by_name.size(), 4);
    for (const auto& [name, service] : set.by_name) {
      if (latest.contains(name) && !before.by_name.contains(name)) ++returns;
      ASSERT_GE(service.counts.failures, std::exchange(latest[name], service.counts.failures));
      resident_bytes -= service.resident_bytes;
    }
    ASSERT_EQ(resident_bytes, 0);
    uint64_t shown = 0;
    for (const auto& [name, failures] : latest) shown += failures;
    ASSERT_EQ(shown, counted);
    before = set;
  }
  EXPECT_GT(returns, 100);
}

TEST(ServiceTable, GoesOnShowingAServiceThatWasKilled) {
  daemon::ServiceTable table;
  daemon::MetricsSnapshot snapshot;
  snapshot.counted[{"killed"}].oom_kills = 1;
  snapshot.counted[{"ended"}].failures = 1;
  EXPECT_TRUE(table.update(snapshot, 3, 1).by_name.contains("ended"));
  daemon::ServiceSet next_day = table.update({}, 3, uint64_t{86'400} * 1'000'000'000);
  EXPECT_FALSE(next_day.by_name.contains("ended"));
  EXPECT_EQ(next_day.by_name["killed"].counts.oom_kills, 1);
}

TEST(Metrics, AgreeWithTheProgramAndProcAndOutliveIt) {
  REQUIRE_ROOT();
  Daemon daemon(getpid(), kExactHeaps);
  Watcher watcher(daemon);
  Service first("shop");
  Service second("shop");
  daemon.await_watched(first.pid(), Watched::SOURCE_PROBES);
  daemon.await_watched(second.pid(), Watched::SOURCE_PROBES);
  first.order("keep 200 100000");
  second.order("keep 100 100000");
  second.order("churn 50 8000");
  second.order("refuse 3");

  Series series = watcher.scrape();
  const auto shop = [&](const char* metric) { return series.at(of_service(metric, "shop")); };
  EXPECT_EQ(series[R"(service_processes{service="shop",source="probes"})"], 2);
  EXPECT_EQ(shop("live_heap_bytes"), 30'000'000);
  EXPECT_EQ(shop("allocated_bytes_total"), 30'400'000);
  EXPECT_EQ(shop("allocations_total"), 350);
  EXPECT_EQ(shop("refusals_total"), 3);
  EXPECT_EQ(shop("heap_coverage_ratio"), 1);
  EXPECT_NEAR(shop("resident_bytes"), first.bytes_of("VmRSS") + second.bytes_of("VmRSS"), 3e6);
  EXPECT_NEAR(shop("mapped_bytes"), first.bytes_of("VmSize") + second.bytes_of("VmSize"), 2e6);
  series = watcher.await([](Series& now) {
    return now[R"(site_live_heap_bytes{service="shop",site="keep_block"})"] == 30'000'000;
  });

  // No scrape comes between these allocations and the end.
  second.order("churn 10 8000");
  second.order("refuse 1");
  second.child().finish();
  first.order("limit 95");
  series = watcher.scrape();
  EXPECT_EQ(shop("refusals_total"), 4);
  EXPECT_NEAR(series[R"(service_limit_usage_ratio{service="shop",limit="address_space"})"], 0.95,
              0.01);
  const double with_stdio = shop("allocations_total");
  EXPECT_THAT(with_stdio, AllOf(::testing::Ge(360), ::testing::Le(364)));

  first.child().signal(SIGKILL);
  first.child().finish();
  series =
      watcher.await([](Series& now) { return now[of_service("resident_bytes", "shop")] == 0; });
  EXPECT_EQ(shop("allocations_total"), with_stdio);
  EXPECT_EQ(shop("oom_kills_total"), 0);
  EXPECT_FALSE(series.contains(of_service("live_heap_bytes", "shop")));
}

TEST(Metrics, GiveNoCoverageToASamplerBehindTheAllocator) {
  REQUIRE_ROOT();
  Service ahead("ahead", {"env", "LD_PRELOAD=" SAMPLER_LIBRARY ":libjemalloc.so.2"});
  Service behind("behind", {"env", "LD_PRELOAD=libjemalloc.so.2:" SAMPLER_LIBRARY});
  Daemon daemon(getpid(), kExactHeaps);
  for (Service* service : {&ahead, &behind}) {
    daemon.await_watched(service->pid(), Watched::SOURCE_SAMPLER);
    service->order("keep 200 100000");
  }
  const Series series = Watcher(daemon).scrape();
  EXPECT_EQ(series.at(of_service("heap_coverage_ratio", "ahead")), 1);
  EXPECT_EQ(series.at(of_service("heap_coverage_ratio", "behind")), 0);
}

TEST(Metrics, GiveNoCoverageToMemoryThatNoAllocatorAccountsFor) {
  REQUIRE_ROOT();
  Service service("arena");
  Daemon daemon(service.pid(), kExactHeaps);
  daemon.await_watched(service.pid(), Watched::SOURCE_PROBES);
  service.order("keep 200 100000");
  service.order("arena 60000000");
  EXPECT_NEAR(Watcher(daemon).scrape().at(of_service("heap_coverage_ratio", "arena")), 0.25, 0.03);
  EXPECT_NEAR(daemon.await_watched(service.pid(), Watched::SOURCE_PROBES).missing_bytes(), 60e6,
              1e6);
}

TEST(Metrics, ClaimNothingOfAHeapThatIsOlderThanTheAgent) {
  REQUIRE_ROOT();
  Service service("late");
  service.order("keep 300 100000");
  Daemon daemon(service.pid(), kExactHeaps);
  Watcher watcher(daemon);
  const Watched row = daemon.await_watched(service.pid(), Watched::SOURCE_PROBES);
  EXPECT_NEAR(row.unseen_bytes(), service.bytes_of("RssAnon"), 1e6);
  Series series = watcher.scrape();
  EXPECT_LT(series.at(of_service("heap_coverage_ratio", "late")), 0.02);
  EXPECT_FALSE(series.contains(of_service("live_heap_bytes", "late")));
  EXPECT_FALSE(series.contains(of_service("live_heap_below_bytes", "late")));
  EXPECT_THAT(daemon.cli({"ps"}).out, AllOf(HasSubstr(" unknown "), Not(HasSubstr(" 0 B "))));

  service.order("keep 100 100000");
  series = watcher.scrape();
  EXPECT_EQ(series.at(of_service("live_heap_bytes", "late")), 10'000'000);
  EXPECT_NEAR(series.at(of_service("heap_coverage_ratio", "late")), 0.25, 0.03);
  EXPECT_THAT(daemon.cli({"ps"}).out, HasSubstr(" > 9.5 MiB "));
  const auto dump = nlohmann::json::parse(daemon.curl("/v1/dump?format=json").body);
  EXPECT_NEAR(dump.at("coverage").at("heap_share").get<double>(), 0.25, 0.03);
}

TEST(Metrics, BoundAHeapWithoutSamplesByTheProcessSize) {
  REQUIRE_ROOT();
  Service service("tiny");
  Daemon daemon(service.pid(), "[agent]\nprobe_after = 0\nbudget = '10000%'\n");
  daemon.await_watched(service.pid(), Watched::SOURCE_PROBES);
  const Series series = Watcher(daemon).scrape();
  EXPECT_FALSE(series.contains(of_service("live_heap_bytes", "tiny")));
  EXPECT_THAT(series.at(of_service("live_heap_below_bytes", "tiny")),
              AllOf(::testing::Gt(service.bytes_of("RssAnon") / 2),
                    ::testing::Le(service.bytes_of("VmRSS"))));
  EXPECT_THAT(daemon.cli({"ps"}).out, ::testing::ContainsRegex(" < [0-9.]+ KiB "));
}

TEST(ProcessRow, HasNoEstimateAboveItsSizeUnlessChanceCannotExplainIt) {
  constexpr uint32_t kInterval = 512 << 10;
  constexpr uint64_t kSize = 200 << 10;
  const auto live_heap_with = [](uint64_t block_bytes) {
    model::ContinuousProfile continuous({}, {}, 1, 0, {});
    continuous.prepare_heap(0, kInterval);
    continuous.open_heap(0);
    model::HeapTracker& tracker = continuous.member().tracker;
    tracker.record_malloc(1, {.block = 0x1000, .bytes = block_bytes, .sample_bytes = kInterval},
                          tracker.row_of(0));
    Watched row;
    row.set_anonymous_bytes(kSize);
    daemon::describe_heap(continuous, 0, row);
    return row.live_heap_bytes();
  };
  EXPECT_EQ(live_heap_with(64), kSize);
  EXPECT_EQ(live_heap_with(100 << 20), 100 << 20) << "a block that was never touched";
}

TEST(Metrics, KeepCountingAcrossDetachingAndEvictionAndShowNoStaleHeap) {
  REQUIRE_ROOT();
  Service service("busy");
  Daemon daemon(service.pid(), kExactHeaps);
  Watcher watcher(daemon);
  const std::string live = of_service("live_heap_bytes", "busy");
  const std::string allocations = of_service("allocations_total", "busy");
  const auto profile = [&](const std::string& query) {
    return Pprof(daemon.curl("/debug/pprof/allocs" + query)).sum("busy", "keep_block");
  };
  const std::string by_pid = fmt::format("?pid={}", service.pid());
  daemon.await_watched(service.pid(), Watched::SOURCE_PROBES);
  service.order("keep 100 8000");
  EXPECT_EQ(watcher.scrape()[live], 800'000);

  daemon.reload(kPagesOnly);
  EXPECT_EQ(daemon.await_watched(service.pid()).dated_heap_bytes(), 800'000);
  Series series = watcher.scrape();
  EXPECT_FALSE(series.contains(live));
  EXPECT_FALSE(series.contains(R"(site_live_heap_bytes{service="busy",site="keep_block"})"));
  EXPECT_EQ(series[of_service("heap_coverage_ratio", "busy")], 0);
  EXPECT_EQ(profile(""), (Pprof::Values{100, 800'000, 0, 0}));

  daemon.reload(kExactHeaps);
  daemon.await_watched(service.pid(), Watched::SOURCE_PROBES);
  service.order("keep 150 8000");
  series = watcher.scrape();
  EXPECT_EQ(series[live], 1'200'000);
  EXPECT_EQ(series[allocations], 250);
  EXPECT_EQ(profile(""), (Pprof::Values{250, 2'000'000, 150, 1'200'000}));
  EXPECT_EQ(profile(by_pid), profile(""));

  service.order("keep 60000 100");
  EXPECT_EQ(watcher.scrape()[allocations], 60'250);
  daemon.reload(kExactHeaps + "memory_cap = '1M'\n");
  watcher.await([](Series& now) { return now[R"(lost_total{kind="evictions"})"] > 0; });
  daemon.await_watched(service.pid(), Watched::SOURCE_PROBES);
  service.order("keep 5 8000");
  series = watcher.scrape();
  EXPECT_EQ(series[allocations], 60'255);
  EXPECT_EQ(profile(""), (Pprof::Values{60'255, 8'040'000, 5, 40'000}));
  EXPECT_EQ(profile(by_pid), profile(""));
}

TEST(Metrics, SumTheSmallestAsOtherAndKeepNamesAsText) {
  REQUIRE_ROOT();
  const std::string name = "a\"}\\ 1\n<script>\xff";
  const std::string label = R"(a\"}\\ 1\\x0a<script>\\xff)";
  // Under a sanitizer, this program would be among the largest.
  Daemon daemon(getpid(), kPagesOnly +
                              "[metrics]\nmax_services = 2\nsites_per_service = 1\n"
                              "[[rule]]\nexecutable = 'fleet_tests'\ntreatment = 'ignore'\n");
  Watcher watcher(daemon);
  Service hostile(name);
  Service large("large");
  Service small("small");
  const Service idle("idle");
  hostile.order("keep 1000 100000");
  large.order("keep 400 100000");
  small.order("keep 50 100000");
  Series series = watcher.scrape();
  EXPECT_NEAR(series[of_service("anonymous_bytes", label)], hostile.bytes_of("RssAnon"), 2e6);
  EXPECT_TRUE(series.contains(of_service("anonymous_bytes", "large")));
  EXPECT_FALSE(series.contains(of_service("anonymous_bytes", "small")));
  EXPECT_GT(series[of_service("anonymous_bytes", "other")], 4e6);
  EXPECT_GE(series["other_services"], 2);

  small.order("keep 2000 100000");
  series = watcher.scrape();
  EXPECT_TRUE(series.contains(of_service("anonymous_bytes", "small")));
  EXPECT_FALSE(series.contains(of_service("anonymous_bytes", "large")));
  series = watcher.await([](Series& now) { return now.lower_bound("site_") != now.end(); });
  EXPECT_LE(std::distance(series.lower_bound("site_"), series.end()), 6);

  const Reply reply = daemon.curl("/metrics", {"--compressed"});
  EXPECT_THAT(reply.head, AllOf(HasSubstr("version=0.0.4"), HasSubstr("Content-Encoding: gzip")));
  const Outcome check = run({"/usr/bin/promtool", "check", "metrics"}, reply.body);
  EXPECT_EQ(check.status, 0) << check.err;
  const std::string link = "report?service=a%22%7D%5C%201%5Cx0a%3Cscript%3E%5Cxff";
  EXPECT_THAT(daemon.curl("/").body, AllOf(Not(HasSubstr("<script")), HasSubstr(link)));
  EXPECT_THAT(daemon.curl("/" + link).body, HasSubstr("keep_block"));
}

TEST(Metrics, AreAllInTheReference) {
  REQUIRE_ROOT();
  Service service("shop");
  Daemon daemon(service.pid());
  service.order("keep 100 100000");
  Watcher(daemon).await([](Series& now) { return now.lower_bound("site_") != now.end(); });
  const std::string reference =
      read_file(ALLOCTRACE_SOURCE_DIR "/docs/metrics.md", 1 << 20).value();
  std::istringstream lines(daemon.curl("/metrics").body);
  size_t families = 0;
  for (std::string line, word, name; std::getline(lines, line);) {
    if (!line.starts_with("# TYPE")) continue;
    std::istringstream(line) >> word >> word >> name;
    EXPECT_THAT(reference, HasSubstr("| `" + name + "`"));
    ++families;
  }
  EXPECT_GT(families, 20);
}

TEST(Scrapes, ThatComeTogetherShareASnapshot) {
  REQUIRE_ROOT();
  Service service("shop");
  Daemon daemon(service.pid(), kPagesOnly + kListening);
  const auto began = std::chrono::steady_clock::now();
  Words command{"/usr/bin/curl",        "--silent",    "--noproxy",    "*", "--parallel",
                "--parallel-immediate", "--write-out", "%{http_code} "};
  std::string expected;
  for (int i = 0; i < 40; ++i) {
    command = command + Words{"--output", "/dev/null",
                              url_of(daemon) + (i % 2 == 0 ? "/metrics" : "/debug/pprof/heap")};
    expected += "200 ";
  }
  EXPECT_EQ(run(command).out, expected);
  const double snapshots = series_in(daemon.curl("/metrics").body)["agent_readings_total"];
  const std::chrono::duration<double> took = std::chrono::steady_clock::now() - began;
  EXPECT_LE(snapshots, 2 + 2 * took.count());
}

TEST(Scrapes, ShowAnOrdinaryUserOnlyTheirOwnProcesses) {
  REQUIRE_ROOT();
  constexpr uid_t kUser = 60'321;
  Daemon daemon(getpid(), kExactHeaps);
  Service mine("mine", as_user(kUser));
  Service namesake("mine");
  Service secret("secret", as_user(kUser + 1));
  for (Service* service : {&mine, &namesake, &secret}) {
    daemon.await_watched(service->pid(), Watched::SOURCE_PROBES);
    service->order("keep 10 100000");
  }
  EXPECT_EQ(Watcher(daemon).scrape()[of_service("live_heap_bytes", "mine")], 2'000'000);
  const auto ask = [&](const std::string& route) { return daemon.curl(route, {}, as_user(kUser)); };
  const bool yama_allows =
      read_file("/proc/sys/kernel/yama/ptrace_scope", 16).value_or("0\n") == "0\n";
  const int64_t blocks = yama_allows ? 10 : 0;

  Series series = series_in(ask("/metrics").body);
  EXPECT_EQ(series["restricted"], 1);
  EXPECT_EQ(series[of_service("live_heap_bytes", "mine")], blocks * 100'000);
  EXPECT_THAT(ask("/metrics").body, AllOf(Not(HasSubstr("secret")), Not(HasSubstr("_total"))));
  EXPECT_EQ(Pprof(ask("/debug/pprof/heap")).sum("", "keep_block"),
            (Pprof::Values{blocks, blocks * 100'000, blocks, blocks * 100'000}));
  EXPECT_THAT(Pprof(ask("/debug/pprof/resident")).message.DebugString(), Not(HasSubstr("secret")));
  EXPECT_THAT(ask("/").body, AllOf(HasSubstr("Only your own"), Not(HasSubstr("secret"))));
  for (const std::string route : {"/report", "/debug/pprof/heap"}) {
    EXPECT_EQ(ask(route + "?service=secret").status, 404);
    EXPECT_EQ(ask(fmt::format("{}?pid={}", route, secret.pid())).body,
              fmt::format("the daemon watches no process {} that you may see\n", secret.pid()));
  }
  secret.child().signal(SIGKILL);
  EXPECT_TRUE(eventually([&] { return daemon.curl("/dumps/latest").status == 200; }));
  EXPECT_EQ(ask("/dumps/latest").status, 404);

  if (!yama_allows) GTEST_SKIP() << "Yama hides even the user's own processes";
  EXPECT_THAT(ask("/report?service=mine").body,
              AllOf(HasSubstr(fmt::format("PID {}", mine.pid())),
                    Not(HasSubstr(fmt::format("PID {}", namesake.pid())))));
}

}  // namespace
}  // namespace alloctrace::testing
