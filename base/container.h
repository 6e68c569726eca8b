// What a container is called. Every text is printable, and empty where it is not known.
#pragma once

#include <optional>
#include <string>

namespace alloctrace {

inline constexpr size_t kContainerIdDigits = 64;
inline constexpr size_t kShortContainerIdDigits = 12;

bool is_container_id(std::string_view text);

struct Container {
  // "NAMESPACE/POD/NAME" under Kubernetes, and otherwise the name.
  std::string full_name() const;
  // The same with the workload, so that it outlasts a restart or a rollout.
  std::string service() const;
  // The full name, then the image and the ID in brackets.
  std::string describe() const;

  // These take fnmatch(3) patterns. The first is for the name or the ID, or with a slash for the
  // full name, the service, or either without its namespace. The second may leave out the image's
  // registry, path and tag.
  bool fits(const std::optional<std::string>& pattern) const;
  bool fits_image(const std::optional<std::string>& pattern) const;

  std::string name;  // the start of the ID, if no other is known
  std::string id;
  std::string image;
  std::string pod;
  std::string pod_namespace;
  std::string workload;  // the name of the pod or the container, without its generated parts
};

// A recording's process and the agent's have the same fields for it.
Container container_of(const auto& process) {
  return {process.container(), process.container_id(),  process.container_image(),
          process.pod(),       process.pod_namespace(), process.workload()};
}

void set_container(const Container& container, auto& process) {
  process.set_container(container.name);
  process.set_container_id(container.id);
  process.set_container_image(container.image);
  process.set_pod(container.pod);
  process.set_pod_namespace(container.pod_namespace);
  process.set_workload(container.workload);
}

}  // namespace alloctrace
