// Our image and archive under Debian's podman, containerd and Docker. Run by scripts/test-guest.
#include <gmock/gmock.h>

#include <csignal>
#include <fstream>

#include "tests/e2e/containers/node.h"
#include "tests/support/eventually.h"
#include "tests/support/programs.h"

namespace alloctrace::testing {
namespace {

using Json = nlohmann::json;
using ::testing::AllOf;
using ::testing::ContainsRegex;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::StartsWith;

const Words kInAgent{"podman", "exec", "agent", "alloctrace"};

std::string scrape(const std::string& route) {
  return succeed(
      {"curl", "-sf", "-H", "Authorization: Bearer " + kToken, "localhost:9747" + route});
}

// The labels of the first series that a real Prometheus has for the query.
Json ask_prometheus(const std::string& query) {
  std::ofstream("/tmp/prometheus.yml")
      << "scrape_configs: [{job_name: alloctrace, scrape_interval: 10s, authorization: "
         "{credentials_file: /volumes/token/token}, static_configs: [{targets: "
         "['127.0.0.1:9747']}]}]";
  Child prometheus({"prometheus", "--config.file=/tmp/prometheus.yml",
                    "--storage.tsdb.path=/tmp/tsdb", "--web.listen-address=127.0.0.1:9090"});
  Json series;
  EXPECT_TRUE(eventually([&] {
    const Outcome answer =
        run({"curl", "-sf", "127.0.0.1:9090/api/v1/query", "--data-urlencode", "query=" + query});
    if (answer.status == 0) series = Json::parse(answer.out)["data"]["result"];
    return !series.empty();
  })) << prometheus.err();
  return series[0]["metric"];
}

// As the kubelet has containerd start one.
void start_pod(const std::string& pod, const std::string& id) {
  Words command{"ctr",       "--namespace=k8s.io",
                "run",       "--detach",
                "--null-io", "--read-only",
                "--rootfs",  "--cgroup=/kubepods/besteffort/pod-" + pod + "/" + id};
  for (const std::string& annotation : Words{"sandbox-name=" + pod, "sandbox-namespace=shop",
                                             "container-name=app", "image-name=" + kLeakerImage}) {
    command.push_back("--annotation=io.kubernetes.cri." + annotation);
  }
  succeed(command + Words{kPrepared + "/leaker-root", id, "/leaker"});
}

class Node : public ::testing::Test {
 protected:
  static void SetUpTestSuite() {
    ASSERT_NE(std::getenv("ALLOCTRACE_GUEST"), nullptr) << "run this with scripts/test-guest";
    set_up_podman();
  }
};

TEST_F(Node, LetsAnOrdinaryUserRunTheArchiveInAnUnprivilegedContainer) {
  const Outcome outcome =
      run({"podman", "run", "--rm", "--user=1000:1000", "--cap-drop=ALL", "--read-only",
           "--security-opt=no-new-privileges", "--volume=" + kPrepared + "/archive:/tools:ro",
           kLeakerImage, "/tools/bin/alloctrace", "run", "-o", "/tmp/a.alloctrace", "--", "/leaker",
           "few"});
  EXPECT_EQ(outcome.status, 0);
  EXPECT_THAT(outcome.err, AllOf(HasSubstr("keep_session"), HasSubstr("in 100 blocks")));
}

TEST_F(Node, HasTheImageNameCaptureAndDumpALeakingContainer) {
  ASSERT_NO_FATAL_FAILURE(start_agent(""));
  const std::string id = succeed({"podman", "run", "--detach", "--name=cart", "--network=none",
                                  "--read-only", "--memory=48m", kLeakerImage, "/leaker"})
                             .substr(0, 64);
  const Json row = await_leaker("cart");
  EXPECT_EQ(row["container_id"], id);
  EXPECT_EQ(row["container_image"], kLeakerImage);
  EXPECT_THAT(row["cgroup"].get<std::string>(), StartsWith("/libpod_parent/libpod-" + id));
  EXPECT_THAT(succeed(kInAgent + Words{"ps"}), ContainsRegex("leaker +cart "));
  EXPECT_THAT(succeed(kInAgent + Words{"doctor"}), Not(HasSubstr("without real-time")));

  succeed(kInAgent + Words{"capture", "--container", "cart", "--heap-source", "in-process",
                           "--duration", "3s", "-o", "a.alloctrace"});
  const Json capture = Json::parse(
      succeed({kCliProgram, "report", "/volumes/dumps/a.alloctrace", "--format", "json"}));
  EXPECT_EQ(capture["source"]["heap_from"], "in_process");
  EXPECT_EQ(capture["source"]["host_name"].get<std::string>() + "\n", succeed({"uname", "-n"}));
  EXPECT_EQ(capture["stacks"][0]["frames"][0]["name"], "keep_session");

  const Json labels = ask_prometheus("alloctrace_container_info{service='cart'}");
  EXPECT_EQ(labels["container"], "cart");
  EXPECT_EQ(labels["image"], kLeakerImage);
  EXPECT_THAT(scrape("/"), HasSubstr("cart (" + kLeakerImage));

  kill(row["pid"].get<pid_t>(), SIGUSR1);
  EXPECT_EQ(succeed({"podman", "wait", "cart"}), "137\n");
  succeed({"podman", "rm", "cart"});
  EXPECT_THAT(scrape("/metrics"),
              HasSubstr("alloctrace_service_oom_kills_total{service=\"cart\"} 1"));
  stop_agent();

  const Json dumps = Json::parse(
      succeed({kCliProgram, "dumps", "--state-dir", "/volumes/dumps", "--format", "json"}));
  const auto dump = std::ranges::find_if(
      dumps["dumps"], [](const Json& one) { return one["cause"] == "CAUSE_CGROUP_OOM_KILL"; });
  ASSERT_NE(dump, dumps["dumps"].end()) << dumps;
  EXPECT_THAT(succeed({kCliProgram, "report", (*dump)["path"], "--container", "cart"}),
              AllOf(HasSubstr("cart (" + kLeakerImage), HasSubstr("keep_session")));
}

TEST_F(Node, KeepsAServiceAcrossARolloutAndAppliesRulesByName) {
  const auto containerd = start_containerd();
  const auto docker = start_docker();
  ASSERT_NO_FATAL_FAILURE(start_agent("[[rule]]\ncontainer = 'redis'\ntreatment = 'ignore'\n"));
  const std::string series = "alloctrace_service_processes{service=\"shop/web/app\",source=";
  for (const auto& [pod, digit] :
       {std::pair("web-6d4cf56db6-b2xk9", 'a'), {"web-7b9d58f4c-q8vwz", 'b'}}) {
    const std::string id(64, digit);
    start_pod(pod, id);
    const std::string info = std::string("container=\"app\",image=\"") + kLeakerImage +
                             "\",pod=\"" + pod + "\",namespace=\"shop\"} 1";
    EXPECT_TRUE(eventually([&] { return scrape("/metrics").find(info) != std::string::npos; }));
    EXPECT_THAT(scrape("/metrics"), HasSubstr(series));
    succeed(kInAgent + Words{"attach", "--container", "shop/web/app"});
    succeed({"ctr", "--namespace=k8s.io", "task", "delete", "--force", id});
  }

  succeed({"ctr", "run", "--detach", "--null-io", "--read-only", "--rootfs",
           kPrepared + "/leaker-root", "by-hand", "/leaker"});
  await_leaker("by-hand");
  succeed({"docker", "run", "--detach", "--name=redis", "--network=none", kLeakerImage, "/leaker"});
  EXPECT_EQ(await_leaker("redis")["container_image"], kLeakerImage);
  EXPECT_TRUE(eventually([] { return await_leaker("redis")["reason"] == "ignored by rule 1"; }));
  stop_agent();
}

TEST_F(Node, GivesADaemonInItsOwnCgroupNamespaceTheHostsPaths) {
  succeed({"podman", "run", "--detach", "--name=inside", "--cgroup-parent=/watched", kLeakerImage,
           "/leaker"});
  ASSERT_NO_FATAL_FAILURE(start_agent("", {"--scope-cgroup=/watched"}));
  EXPECT_THAT(await_leaker("inside")["cgroup"].get<std::string>(), StartsWith("/watched/libpod-"));
  const Json list = ask_agent("ps");
  for (const Json& row : list["processes"])
    EXPECT_THAT(row["cgroup"].get<std::string>(), StartsWith("/watched/"));
  stop_agent();

  const Outcome refused =
      run({"unshare", "--cgroup", "setpriv", "--bounding-set=-sys_admin", kDaemonProgram});
  EXPECT_THAT(refused.err, HasSubstr("--cgroupns=host"));
}

}  // namespace
}  // namespace alloctrace::testing
