// The files of fleet/, against Debian's Prometheus.
#include <absl/strings/str_replace.h>

#include <list>
#include <nlohmann/json.hpp>
#include <set>

#include "tests/daemon/metrics/scraped.h"

namespace alloctrace::testing {
namespace {

using Json = nlohmann::json;

std::string shipped(const std::string& name) {
  return read_file(ALLOCTRACE_SOURCE_DIR "/fleet/" + name, 1 << 20).value();
}

// `text`, in which each of the replacements must have had a place.
std::string adapted(std::string text, const std::map<std::string, std::string>& replacements) {
  for (const auto& [from, to] : replacements) {
    EXPECT_GT(absl::StrReplaceAll({{from, to}}, &text), 0) << from;
  }
  return text;
}

class Prometheus {
 public:
  Prometheus(const ScratchDir& folder, const std::string& config, const Words& wrapper = {})
      : child_(wrapper + Words{"/usr/bin/prometheus", "--config.file", config,
                               "--storage.tsdb.path", folder.path("data"), "--web.listen-address",
                               "127.0.0.1:0"}) {
    EXPECT_TRUE(child_.await("Server is ready")) << child_.err();
    constexpr std::string_view kBefore = "msg=\"Listening on\" address=";
    EXPECT_TRUE(child_.await(kBefore));
    const std::string log = child_.err();
    const size_t start = log.find(kBefore) + kBefore.size();
    url_ = "http://" + log.substr(start, log.find('\n', start) - start);
  }

  // The values of `label` in the answer's series; "" for a series without it.
  std::set<std::string> ask(const std::string& query, const std::string& label) const {
    const Reply reply = fetch(url_ + "/api/v1/query", {"--data-urlencode", "query=" + query});
    EXPECT_EQ(reply.status, 200) << query << ": " << reply.body;
    std::set<std::string> values;
    Json answer = Json::parse(reply.body);
    for (const Json& series : answer["data"]["result"]) {
      if (series["value"][1] != "NaN") values.insert(series["metric"].value(label, ""));
    }
    return values;
  }

 private:
  Child child_;
  std::string url_;
};

TEST(Promtool, PassesTheRulesAndTheirCases) {
  const Outcome rules =
      run({"/usr/bin/promtool", "check", "rules", ALLOCTRACE_SOURCE_DIR "/fleet/alerts.yml"});
  EXPECT_EQ(rules.status, 0) << rules.out << rules.err;
  const Outcome cases = run({"/usr/bin/promtool", "test", "rules",
                             ALLOCTRACE_SOURCE_DIR "/tests/daemon/metrics/alert_cases.yml"});
  EXPECT_EQ(cases.status, 0) << cases.out << cases.err;
}

TEST(Prometheus, AsALocalUserGetsTheWholeHostThroughTheAccessGroup) {
  REQUIRE_ROOT();
  constexpr uid_t kPrometheus = 61021;
  Service service("shop");
  const std::string config = kPagesOnly + kListening;
  Daemon daemon(service.pid(), config);
  const ScratchDir folder;
  const std::string settings = folder.write(
      "prometheus.yml",
      fmt::format("global:\n  evaluation_interval: 500ms\nrule_files: [alerts.yml]\n"
                  "scrape_configs:\n  - job_name: alloctrace\n    scrape_interval: 2s\n"
                  "    static_configs:\n      - targets: ['{}']\n",
                  url_of(daemon).substr(std::string_view("http://").size())));
  folder.write("alerts.yml", shipped("alerts.yml"));
  ASSERT_EQ(run({"chown", "-R", std::to_string(kPrometheus), folder.path()}).status, 0);
  const Prometheus prometheus(folder, settings, as_user(kPrometheus, {"--groups=61022"}));
  const auto holds = [&](const std::string& query) {
    return !prometheus.ask(query, "job").empty();
  };
  const std::string shop = R"(alloctrace_service_resident_bytes{service="shop"})";

  ASSERT_TRUE(eventually([&] { return holds(R"(ALERTS{alertname="AlloctraceRestricted"})"); }));
  EXPECT_FALSE(holds(shop));
  daemon.reload(config + "[access]\ngroup = 61022\n");
  EXPECT_TRUE(eventually([&] { return holds("alloctrace_restricted == 0") && holds(shop); }));
}

TEST(Prometheus, AlertsOnTheLeakingAgentAloneAndFeedsEveryPanel) {
  REQUIRE_ROOT();
  const ScratchDir folder;
  const std::string token = folder.write("token", kToken + "\n");
  const std::string config = kExactHeaps + "growth_window = '4s'\ngrowth_bytes = '1M'\n" +
                             kListening + fmt::format("token_file = '{}'\n", token);
  std::list<Service> services;
  std::list<Daemon> daemons;
  Words targets;
  for (const char* order : {"leak", "saw", "keep 100 100000"}) {
    Service& service = services.emplace_back("shop");
    Daemon& daemon = daemons.emplace_back(service.pid(), config);
    daemon.await_watched(service.pid(), proto::WatchedProcess::SOURCE_PROBES);
    service.order(order);
    targets.push_back(url_of(daemon).substr(std::string_view("http://").size()));
  }
  services.back().order("limit 95");

  // Only the places and the pace differ from what is shipped.
  folder.write("alerts.yml",
               adapted(shipped("alerts.yml"), {{"for: 15m", "for: 2s"}, {"for: 2m", "for: 2s"}}));
  const std::string settings = folder.write(
      "prometheus.yml", "global:\n  evaluation_interval: 500ms\n" +
                            adapted(shipped("prometheus.yml"),
                                    {{"30s", "2s"},
                                     {"/etc/prometheus/alloctrace.token", token},
                                     {"localhost:9747", fmt::format(R"({}", "{}", "{})", targets[0],
                                                                    targets[1], targets[2])}}));
  const Outcome check = run({"/usr/bin/promtool", "check", "config", settings});
  ASSERT_EQ(check.status, 0) << check.out << check.err;
  const Prometheus prometheus(folder, settings);

  // The cgroup that the tests run in may really be near its limit.
  const auto ever_fired = [&](const std::string& alert) {
    return prometheus.ask(
        fmt::format(
            R"(count_over_time(ALERTS{{alertname="{}",alertstate="firing",limit!="cgroup"}}[1h]))",
            alert),
        "instance");
  };
  for (const auto& condition : std::initializer_list<std::function<bool()>>{
           [&] { return prometheus.ask("sum_over_time(up[1h]) >= 3", "instance").size() == 3; },
           [&] { return !ever_fired("AlloctraceLeak").empty(); },
           [&] { return !ever_fired("AlloctraceLimitNear").empty(); }}) {
    ASSERT_TRUE(eventually(condition));
  }

  const Json dashboard = Json::parse(shipped("grafana-dashboard.json"));
  size_t queries = 0;
  const auto filled_in = [](const std::string& query) {
    return absl::StrReplaceAll(
        query, {{"$instance", ".*"}, {"$service", ".*"}, {"$__rate_interval", "5m"}});
  };
  for (const Json& panel : dashboard["panels"]) {
    for (const Json& target : panel.value("targets", Json::array())) {
      const std::string query = filled_in(target["expr"]);
      EXPECT_TRUE(eventually([&] { return !prometheus.ask(query, "instance").empty(); })) << query;
      ++queries;
    }
  }
  EXPECT_GT(queries, 15);
  for (const Json& variable : dashboard["templating"]["list"]) {
    if (variable["type"] != "query") continue;
    const std::string call = filled_in(variable["query"]);  // label_values(SELECTOR, LABEL)
    const size_t start = call.find('(') + 1;
    const std::string name = variable["name"];
    EXPECT_TRUE(call.ends_with(", " + name + ")"));
    // A scrape that times out takes its target's series away until the next.
    const std::string selector = call.substr(start, call.rfind(',') - start);
    const std::string value = name == "service" ? "shop" : targets[0];
    EXPECT_TRUE(eventually([&] { return prometheus.ask(selector, name).contains(value); })) << call;
  }

  EXPECT_THAT(ever_fired("AlloctraceLeak"), ::testing::ElementsAre(targets[0]));
  EXPECT_THAT(ever_fired("AlloctraceLimitNear"), ::testing::ElementsAre(targets[2]));
  EXPECT_THAT(ever_fired("AlloctraceOomKill"), ::testing::IsEmpty());
}

}  // namespace
}  // namespace alloctrace::testing
