#include "os/containers/runtime_files.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "base/files.h"
#include "base/in_root.h"
#include "base/text.h"
#include "os/containers/workload.h"
#include "os/proc_text.h"
#include "os/process.h"

namespace alloctrace::os {
namespace {

using Json = nlohmann::json;

constexpr size_t kMaxRuntimeFileBytes = size_t{4} << 20;
constexpr size_t kMaxContainerNameBytes = 512;

// Any user can write such a file, and each bracket would take a hundred bytes.
Json parse_json(std::string_view text) {
  constexpr ptrdiff_t kMaxBrackets = 50'000;
  if (std::ranges::count(text, '[') + std::ranges::count(text, '{') > kMaxBrackets) return {};
  return Json::parse(text, nullptr, /*allow_exceptions=*/false);
}

Json read_json(const ContainerMonitor& monitor, const std::string& path) {
  const UniqueFd file = reopen_regular_file(open_in_root(monitor.root, path, O_PATH).get());
  struct stat info {};
  if (fstat(file.get(), &info) != 0 || (monitor.user != 0 && info.st_uid != monitor.user))
    return {};
  return parse_json(read_all(file.get(), kMaxRuntimeFileBytes, path).value_or(""));
}

const Json& member(const Json& object, const char* key) {
  static const Json kAbsent;
  const auto found = object.find(key);
  return found != object.end() ? *found : kAbsent;
}

std::string_view text_in(const Json& value) {
  return value.is_string() ? value.get_ref<const std::string&>() : std::string_view();
}

std::string as_name(std::string_view text) {
  return printable(text.substr(0, kMaxContainerNameBytes));
}

void take_name(const Json& object, const char* key, std::string& name) {
  if (const std::string_view text = text_in(member(object, key)); !text.empty())
    name = as_name(text);
}

// A pod can have any annotation copied into its bundle, but for those that its own runtime sets.
struct PodKeys {
  const char *pod, *pod_namespace, *name, *image;
};
constexpr PodKeys kOfContainerd{"io.kubernetes.cri.sandbox-name",
                                "io.kubernetes.cri.sandbox-namespace",
                                "io.kubernetes.cri.container-name", "io.kubernetes.cri.image-name"};
constexpr PodKeys kOfKubelet{"io.kubernetes.pod.name", "io.kubernetes.pod.namespace",
                             "io.kubernetes.container.name", "io.kubernetes.cri-o.ImageName"};

void take_pod_names(const Json& object, const PodKeys& keys, Container& container) {
  take_name(object, keys.pod, container.pod);
  if (container.pod.empty()) return;
  container.name = "POD";  // the kubelet's name for a sandbox
  take_name(object, keys.pod_namespace, container.pod_namespace);
  take_name(object, keys.name, container.name);
  take_name(object, keys.image, container.image);
}

void take_docker_labels(const Json& labels, Container& container) {
  if (container.name.starts_with("k8s_")) take_pod_names(labels, kOfKubelet, container);
  take_name(labels, "com.docker.swarm.service.name", container.workload);
  std::string task;
  take_name(labels, "com.amazonaws.ecs.task-definition-family", task);
  if (task.empty()) return;
  take_name(labels, "com.amazonaws.ecs.container-name", container.workload);
  container.workload.insert(0, task + "/");
}

// A container that shares another's network mounts files from that one's folder.
void take_docker_names(const ContainerMonitor& monitor, const Json& bundle, Container& container) {
  constexpr std::string_view kFolder = "/containers/";
  std::string data_root = "/var/lib/docker";
  for (const Json& mount : member(bundle, "mounts")) {
    const std::string_view source = text_in(member(mount, "source"));
    const size_t at = source.rfind(kFolder);
    if (at != std::string_view::npos &&
        is_container_id(source.substr(at + kFolder.size(), kContainerIdDigits))) {
      data_root = source.substr(0, at);
    }
  }
  const Json docker =
      read_json(monitor, data_root + std::string(kFolder) + container.id + "/config.v2.json");
  container.name = as_name(base_name(text_in(member(docker, "Name"))));
  take_name(member(docker, "Config"), "Image", container.image);
  take_docker_labels(member(member(docker, "Config"), "Labels"), container);
}

bool take_from_shim(const ContainerMonitor& shim, Container& container) {
  if (shim.working_folder.find("/io.containerd.runtime.") == std::string::npos) return false;
  const std::filesystem::path bundles = std::filesystem::path(shim.working_folder).parent_path();
  const Json bundle = read_json(shim, bundles / container.id / "config.json");
  if (!bundle.is_object()) return false;
  if (bundles.filename().string().starts_with("moby")) take_docker_names(shim, bundle, container);
  take_name(member(bundle, "annotations"), "nerdctl/name", container.name);
  take_pod_names(member(bundle, "annotations"), kOfContainerd, container);
  return true;
}

void take_podman_names(const ContainerMonitor& conmon, const std::string& store,
                       Container& container) {
  for (const char* file : {"/containers.json", "/volatile-containers.json"}) {
    for (const Json& entry : read_json(conmon, store + file)) {
      if (text_in(member(entry, "id")) != container.id) continue;
      const Json& names = member(entry, "names");
      if (names.is_array() && !names.empty()) container.name = as_name(text_in(names[0]));
      take_name(parse_json(text_in(member(entry, "metadata"))), "image-name", container.image);
      return;
    }
  }
}

bool take_from_conmon(const ContainerMonitor& conmon, Container& container) {
  const auto value_of = [&](std::string_view flag) {
    const auto found = std::ranges::find(conmon.arguments, flag);
    return conmon.arguments.end() - found > 1 ? found[1] : "";
  };
  const std::string own_folder = "/" + container.id + "/userdata";
  const std::string bundle = value_of("-b");
  const size_t at = bundle.find(own_folder);
  if (at == std::string::npos) return false;
  const std::string store = bundle.substr(0, at);
  container.name = as_name(value_of("-n"));
  take_pod_names(member(read_json(conmon, store + own_folder + "/config.json"), "annotations"),
                 kOfKubelet, container);
  if (container.pod.empty()) take_podman_names(conmon, store, container);
  return true;
}

Container completed(Container container) {
  if (container.name.empty()) {
    container.name = is_container_id(container.id) ? container.id.substr(0, kShortContainerIdDigits)
                                                   : container.id;
  }
  if (!container.pod.empty()) {
    container.workload = workload_of_pod(container.pod);
  } else if (container.workload.empty()) {
    container.workload = workload_of_container(container.name, container.image);
  }
  return container;
}

}  // namespace

std::optional<Container> read_container_files(const ContainerMonitor& monitor,
                                              const std::string& id) {
  Container container{.id = id};
  if (!take_from_shim(monitor, container) && !take_from_conmon(monitor, container)) return {};
  return completed(std::move(container));
}

// POD_NAMESPACE_CONTAINER-ID.log
std::optional<Container> find_in_container_logs(const std::string& folder, const std::string& id) {
  const std::string suffix = "-" + id + ".log";
  std::error_code absent;
  for (std::filesystem::directory_iterator entry(folder, absent), end; entry != end;
       entry.increment(absent)) {
    const std::string file = entry->path().filename();
    if (!file.ends_with(suffix)) continue;
    std::string_view names = std::string_view(file).substr(0, file.size() - suffix.size());
    Container container{.id = id};
    container.pod = as_name(take_until(names, '_'));
    container.pod_namespace = as_name(take_until(names, '_'));
    container.name = as_name(names);
    return completed(std::move(container));
  }
  return {};
}

}  // namespace alloctrace::os
