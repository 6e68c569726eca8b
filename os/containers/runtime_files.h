// Reads a container's names from the files that its runtime keeps on the node.
//
// Where those lie depends on the distribution, the configuration and the user. The process that
// watches over the container knows:
//
//   containerd's shim   works in .../NAMESPACE/ID/, the bundle, which has config.json. A pod's shim
//                       works in the sandbox's. Under Docker, the bundle's mounts lead to
//                       .../containers/ID/config.v2.json.
//   conmon              of podman and CRI-O, is given the bundle .../ID/userdata/. podman lists its
//                       containers two folders above that.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "base/container.h"

namespace alloctrace::os {

struct ContainerMonitor {
  int root = -1;  // a descriptor of the folder that its paths begin at
  std::string working_folder;
  std::vector<std::string> arguments;
  uid_t user = 0;  // unless that is root, only the user's own files are read
};

// Nothing if it is no monitor of that container.
std::optional<Container> read_container_files(const ContainerMonitor& monitor,
                                              const std::string& id);

// By the names of the kubelet's links to its containers' logs, which give no image.
std::optional<Container> find_in_container_logs(const std::string& folder, const std::string& id);

}  // namespace alloctrace::os
