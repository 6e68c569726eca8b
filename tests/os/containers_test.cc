#include "os/containers/containers.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <gmock/gmock.h>

#include <filesystem>

#include "base/unique_fd.h"
#include "os/cgroups.h"
#include "os/containers/runtime_files.h"
#include "os/containers/workload.h"
#include "tests/support/scratch_dir.h"

namespace alloctrace::os {
namespace {

const std::string kId = "0123456789ab" + std::string(52, 'f');
const std::string kOtherId(64, 'e');

TEST(CgroupInfo, NamesTheUnitAndTheContainer) {
  const std::string docker = "docker-" + kId + ".scope";
  const std::vector<std::array<std::string, 3>> cases{
      {"", "", ""},
      {"0::/", "", ""},
      {"0::/system.slice/redis.service", "redis.service", ""},
      {"0::/user.slice/user@1000.service/app.slice/term.scope", "term.scope", ""},
      {"0::/system.slice/" + docker, docker, "0123456789ab"},
      {"0::/../../" + docker + "/init.scope", "init.scope", "0123456789ab"},
      {"0::/kubepods/burstable/pod1/" + kId, "", "0123456789ab"},
      {"0::/docker/" + kOtherId + "/kubepods.slice:cri-containerd:" + kId, "", "0123456789ab"},
      {"0::/machine.slice/libpod-conmon-" + kId + ".scope", "libpod-conmon-" + kId + ".scope", ""},
      {"0::/lxc.payload.web/system.slice/nginx.service", "nginx.service", "web"},
      {"0::/lxc.payload/web/init.scope", "init.scope", "web"},
      {"0::/lxc.monitor.web", "", ""},
      {"0::/lxc/101/ns/system.slice/cron.service", "cron.service", "101"},
      {"0::/lxc.monitor/101", "", ""},
      {"0::/machine.slice/systemd-nspawn@my-box.service/payload/init.scope", "init.scope",
       "my-box"},
      {"0::/machine.slice/systemd-nspawn@a.service/supervisor", "systemd-nspawn@a.service", ""},
      {"0::/machine.slice/box.scope/payload", "box.scope", "box"},
      {R"(0::/machine.slice/machine-my\x2dbox.scope/payload/a.service)", "a.service", "my-box"},
      {R"(0::/machine.slice/machine-lxc\x2d71\x2ddb\x2d1.scope/a.scope)", "a.scope", "db-1"},
      {R"(0::/machine.slice/machine-a\x1bb.scope/a.scope)", "a.scope", R"(a\x1bb)"},
      {"4:memory:/other\n1:name=systemd:/system.slice/old.service\n0::/", "old.service", ""},
      {"1:name=systemd:/docker/" + kId + "\n0::/system.slice/containerd.service", "",
       "0123456789ab"},
      {"4:memory:/lxc/7/ns\n1:name=systemd:/system.slice/lxc.service", "", "7"}};
  for (const auto& [text, unit, container] : cases) {
    const CgroupInfo info = parse_cgroup_info(text + "\n");
    EXPECT_EQ(info.unit, unit) << text;
    EXPECT_EQ(recall_container(info.container).name, container) << text;
  }
  EXPECT_EQ(parse_cgroup_info("0::/a:b/c\n").cgroup, "/a:b/c");
}

TEST(Workload, OfAPodLeavesOutWhatItsControllerGenerates) {
  const std::string lengthy(52, 'a');
  for (const auto& [pod, workload] : std::vector<std::pair<std::string, std::string>>{
           {"coredns-5d78c9869d-x7k2p", "coredns"},
           {"kube-proxy-9tq4z", "kube-proxy"},
           {"db-bcd-9tq4z", "db-bcd"},
           {"backup-29011680-w8vbn", "backup"},
           {"postgres-0", "postgres-0"},
           {"etcd-node1", "etcd-node1"},
           {"redis-cache", "redis-cache"},
           {"5d78c9869d-x7k2p", "5d78c9869d"},
           {lengthy + "-5d78cx7k2p", lengthy},
           {lengthy + "eeeeeex7k2p", lengthy + "eeeeee"},
           {"x7k2p", "x7k2p"},
           {"", ""}}) {
    EXPECT_EQ(workload_of_pod(pod), workload);
  }
}

TEST(Workload, OfAContainerStandsInOnlyForAGeneratedName) {
  EXPECT_EQ(workload_of_container("nifty_hopper", "localhost:5000/team/redis:7@sha256:1"), "redis");
  EXPECT_EQ(workload_of_container("api-0c9d3f4e-1b2a-4c5d-8e7f-a1b2c3d4e5f6", "x"), "api");
  for (const char* name : {"my_redis", "shop_web_1", "cool_web_1", "shop-web-1", "_", ""})
    EXPECT_EQ(workload_of_container(name, "redis"), "") << name;
}

class RuntimeFiles : public ::testing::Test {
 protected:
  void write(const std::string& path, const std::string& text) const {
    std::filesystem::create_directories(std::filesystem::path(node_.path() + path).parent_path());
    node_.write(path, text);
  }
  // "FULL NAME, IMAGE, SERVICE"
  std::string read(const std::string& folder, const std::vector<std::string>& arguments = {},
                   uid_t user = 0, const std::string& id = kId) const {
    const auto found = read_container_files({root_.get(), folder, arguments, user}, id);
    if (!found) return "none";
    EXPECT_EQ(found->id, id);
    return fmt::format("{}, {}, {}", found->full_name(), found->image, found->service());
  }

  const testing::ScratchDir node_;
  const UniqueFd root_{open(node_.path().c_str(), O_PATH | O_CLOEXEC)};
  const std::string tasks_ = "/run/k3s/containerd/io.containerd.runtime.v2.task/";
};

TEST_F(RuntimeFiles, OfContainerdNameAPodsContainerAndItsSandbox) {
  const std::string pod =
      R"({"annotations": {"io.kubernetes.cri.sandbox-name": "web-6d4cf56db6-b2xk9",
      "io.kubernetes.cri.sandbox-namespace": "shop")";
  write(tasks_ + "k8s.io/" + kOtherId + "/config.json", pod + "}}");
  write(tasks_ + "k8s.io/" + kId + "/config.json",
        pod + R"(, "io.kubernetes.cri.container-name": "app",
                   "io.kubernetes.cri.image-name": "example.com/app:2"}})");
  const std::string sandbox = tasks_ + "k8s.io/" + kOtherId;
  EXPECT_EQ(read(sandbox), "shop/web-6d4cf56db6-b2xk9/app, example.com/app:2, shop/web/app");
  EXPECT_EQ(read(sandbox, {}, 0, kOtherId), "shop/web-6d4cf56db6-b2xk9/POD, , shop/web/POD");
  EXPECT_EQ(read(sandbox, {}, 0, "absent"), "none");
  EXPECT_EQ(read("/"), "none");
}

TEST_F(RuntimeFiles, OfDockerAreFoundInAnyDataRoot) {
  const std::string bundle = tasks_ + "moby/" + kId;
  write(bundle + "/config.json", R"({"mounts": [{"source": "proc"}, {"source": "/big/containers/)" +
                                     kOtherId + R"(/hosts"}]})");
  EXPECT_EQ(read(bundle), "0123456789ab, , 0123456789ab");
  write("/big/containers/" + kId + "/config.v2.json",
        R"({"Name": "/web.1.p9x", "Config": {"Image": "nginx",
            "Labels": {"com.docker.swarm.service.name": "web"}}})");
  EXPECT_EQ(read(bundle), "web.1.p9x, nginx, web");
}

TEST_F(RuntimeFiles, OfPodmanAndCriOAreFoundByConmonsArguments) {
  const std::string bundle = "/s/overlay-containers/" + kId + "/userdata";
  const std::vector<std::string> conmon{"conmon", "-b", bundle + "/exec1", "-n", "first"};
  EXPECT_EQ(read("/", conmon), "first, , first");
  EXPECT_EQ(read("/", {"conmon", "-b"}), "none");
  write("/s/overlay-containers/containers.json",
        R"([{"id": "1"}, {"id": ")" + kId +
            R"(", "names": ["renamed"], "metadata": "{\"image-name\": \"quay.io/a:1\"}"}])");
  EXPECT_EQ(read("/", conmon), "renamed, quay.io/a:1, renamed");
  EXPECT_EQ(read("/", conmon, getuid() + 1), "first, , first");  // another user's files
  write(bundle + "/config.json", R"({"annotations": {"io.kubernetes.pod.name": "db-0",
      "io.kubernetes.pod.namespace": "shop", "io.kubernetes.container.name": "sql",
      "io.kubernetes.cri.sandbox-namespace": "forged",
      "io.kubernetes.cri-o.ImageName": "quay.io/sql:9"}})");
  EXPECT_EQ(read("/", conmon), "shop/db-0/sql, quay.io/sql:9, shop/db-0/sql");
}

TEST_F(RuntimeFiles, ThatAreDamagedGiveNoNameOrAPrintableOne) {
  const std::string bundle = tasks_ + "default/" + kId;
  for (const std::string& text : {std::string("{"), std::string("[]"), std::string(100'000, '[')}) {
    write(bundle + "/config.json", text);
    EXPECT_EQ(read(bundle), "none");
  }
  for (const char* text : {R"({"annotations": 3})", R"({"annotations": {"nerdctl/name": [1]}})"}) {
    write(bundle + "/config.json", text);
    EXPECT_EQ(read(bundle), "0123456789ab, , 0123456789ab");
  }
  write(bundle + "/config.json", R"({"annotations": {"nerdctl/name": "a\nb"}})");
  EXPECT_EQ(read(bundle), R"(a\x0ab, , a\x0ab)");
}

TEST_F(RuntimeFiles, OfTheKubeletServeWithoutAMonitor) {
  write("/logs/dns-x7k2p_kube-system_side-car-" + kId + ".log", "");
  EXPECT_EQ(find_in_container_logs(node_.path("logs"), kId).value().service(),
            "kube-system/dns/side-car");
  EXPECT_FALSE(find_in_container_logs(node_.path("logs"), kOtherId));
}

TEST(Container, FitsItsNamesItsIdAndItsImage) {
  const Container app{"app",       kId,    "example.com:5000/team/app:2@sha256:1",
                      "web-x7k2p", "shop", "web"};
  for (const std::string& pattern : {std::string("app"), kId, kId.substr(0, 12)})
    EXPECT_TRUE(app.fits(pattern)) << pattern;
  for (const char* pattern : {"shop/web-x7k2p/app", "shop/web/app", "web/app", "web-*/*", "shop/*"})
    EXPECT_TRUE(app.fits(pattern)) << pattern;
  for (const char* pattern : {"web*", "01*", "shop", "mail/*", "web/db"})
    EXPECT_FALSE(app.fits(pattern)) << pattern;
  EXPECT_FALSE(app.fits(kOtherId));
  EXPECT_FALSE(Container().fits("*"));
  for (const char* pattern : {"app", "app:2", "team/app", "example.com:5000/*"})
    EXPECT_TRUE(app.fits_image(pattern)) << pattern;
  for (const char* pattern : {"pp", "app:3", "example.com"})
    EXPECT_FALSE(app.fits_image(pattern)) << pattern;
  EXPECT_EQ(app.describe(),
            "shop/web-x7k2p/app (example.com:5000/team/app:2@sha256:1, ID 0123456789ab)");
}

}  // namespace
}  // namespace alloctrace::os
