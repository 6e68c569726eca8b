#include "tests/e2e/containers/node.h"

#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>

#include "tests/support/eventually.h"
#include "tests/support/programs.h"

namespace alloctrace::testing {
namespace {

void write_node_file(const std::filesystem::path& path, const std::string& text) {
  std::filesystem::create_directories(path.parent_path());
  std::ofstream(path) << text;
}

// The lines of the manifest that are indented below `key`, without dashes and comments.
Words manifest_lines(const std::string& key) {
  std::ifstream manifest(ALLOCTRACE_SOURCE_DIR "/packaging/kubernetes/daemonset.yaml");
  Words lines;
  size_t indent = std::string::npos;
  for (std::string line; std::getline(manifest, line);) {
    line = line.substr(0, line.find(" #"));
    const size_t start = line.find_first_not_of(' ');
    if (start == std::string::npos) continue;
    if (start > indent) {
      lines.push_back(line.substr(line.compare(start, 2, "- ") == 0 ? start + 2 : start));
    } else {
      indent = line.substr(start) == key + ":" ? start : std::string::npos;
    }
  }
  EXPECT_FALSE(lines.empty()) << key;
  return lines;
}

// Each volume is the folder of its name in /volumes.
Words volume_flags() {
  Words flags;
  for (const std::string& line : manifest_lines("volumeMounts")) {
    const std::string value = line.substr(line.find(' ') + 1);
    if (line.starts_with("name:")) {
      std::filesystem::create_directories("/volumes/" + value);
      flags.push_back("--volume=/volumes/" + value);
    } else {
      flags.back() += line.starts_with("readOnly:") ? ":ro" : ":" + value;
    }
  }
  return flags;
}

Words query_command(const std::string& command) {
  return {kCliProgram, command, "--format", "json", "--socket", "/volumes/socket/api.sock"};
}

std::unique_ptr<Child> start_service(const Words& command, const Words& check) {
  auto service = std::make_unique<Child>(command);
  EXPECT_TRUE(eventually([&] { return !service->running() || run(check).status == 0; }));
  EXPECT_TRUE(service->running()) << service->err();
  return service;
}

}  // namespace

std::string succeed(const Words& command) {
  const Outcome outcome = run(command);
  EXPECT_EQ(outcome.status, 0) << ::testing::PrintToString(command) << outcome.out << outcome.err;
  return outcome.out;
}

void set_up_podman() {
  const std::string usr = kPrepared + "/runtimes/usr";
  setenv("PATH", (usr + "/bin:" + usr + "/sbin:" + std::getenv("PATH")).c_str(), 1);
  write_node_file("/etc/resolv.conf", "");
  write_node_file("/etc/containers/policy.json",
                  R"({"default": [{"type": "insecureAcceptAnything"}]})");
  write_node_file("/etc/containers/containers.conf",
                  "[containers]\nnetns = 'host'\nlog_driver = 'k8s-file'\ndefault_ulimits = []\n"
                  "[engine]\ncgroup_manager = 'cgroupfs'\nevents_logger = 'none'\n");
  succeed({"podman", "load", "--input", kPrepared + "/image.tar"});
  succeed({"podman", "import", kPrepared + "/leaker.tar", kLeakerImage});
}

std::unique_ptr<Child> start_containerd() {
  write_node_file("/etc/containerd/config.toml",
                  "version = 2\ndisabled_plugins = ['io.containerd.grpc.v1.cri']\n");
  return start_service({"containerd"}, {"ctr", "version"});
}

std::unique_ptr<Child> start_docker() {
  auto docker = start_service({"dockerd", "--data-root=/srv/docker", "--bridge=none",
                               "--iptables=false", "--containerd=/run/containerd/containerd.sock"},
                              {"docker", "version"});
  succeed({"docker", "import", kPrepared + "/leaker.tar", kLeakerImage});
  return docker;
}

void start_agent(const std::string& config, const Words& more_arguments) {
  write_node_file("/volumes/token/token", kToken);
  write_node_file("/volumes/config/config.toml", config);
  Words command{"podman",
                "run",
                "--detach",
                "--name=agent",
                "--pid=host",
                "--cgroupns=private",
                "--read-only",
                "--read-only-tmpfs=false",
                "--security-opt=seccomp=unconfined",
                "--cap-drop=ALL"};
  for (const std::string& name : manifest_lines("add")) command.push_back("--cap-add=" + name);
  succeed(command + volume_flags() + Words{kImage} + manifest_lines("args") + more_arguments);
  const Outcome status =
      eventually([] { return std::filesystem::exists("/volumes/socket/api.sock"); })
          ? run(query_command("status"))
          : Outcome{1};
  ASSERT_EQ(status.status, 0) << run({"podman", "logs", "agent"}).err;
}

void stop_agent() {
  if (::testing::Test::HasFailure()) std::cerr << run({"podman", "logs", "agent"}).err;
  succeed({"podman", "rm", "--force", "--time=60", "agent"});
}

nlohmann::json ask_agent(const std::string& command) {
  return nlohmann::json::parse(succeed(query_command(command)));
}

nlohmann::json await_leaker(const std::string& container) {
  nlohmann::json list, found;
  EXPECT_TRUE(eventually([&] {
    list = ask_agent("ps");
    for (const nlohmann::json& row : list["processes"]) {
      if (row["name"] == "leaker" && row["container"] == container) found = row;
    }
    return !found.is_null();
  })) << container
      << " is not in " << list.dump();
  return found;
}

}  // namespace alloctrace::testing
