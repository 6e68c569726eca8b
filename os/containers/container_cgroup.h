// Which container a cgroup's path lies in.
#pragma once

#include <string>
#include <string_view>

namespace alloctrace::os {

struct ContainerCgroup {
  enum class Kind {
    kNone,
    kMachine,    // of LXC, systemd-nspawn or machined; `key` is its name
    kId,         // of Docker, podman, containerd or CRI-O
    kPerhapsId,  // "/NAMESPACE/ID", where containerd lets users choose the ID; or anything else
  };

  bool is_certain() const { return kind == Kind::kMachine || kind == Kind::kId; }

  Kind kind = Kind::kNone;
  std::string key;
  std::string path;  // of the container's outermost cgroup
};

// The innermost, where they nest.
ContainerCgroup container_in_cgroup(std::string_view path);

}  // namespace alloctrace::os
