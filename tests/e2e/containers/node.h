// A guest as a node with container runtimes, and our image on it as the DaemonSet runs it.
#pragma once

#include <memory>
#include <nlohmann/json.hpp>

#include "tests/support/child.h"

namespace alloctrace::testing {

using Words = std::vector<std::string>;

inline const std::string kPrepared = PREPARED_DIR;
inline const std::string kImage = "localhost/alloctrace:" ALLOCTRACE_VERSION;
inline const std::string kLeakerImage = "example.com/shop/leaker:7";
inline const std::string kToken = "0123456789abcdef0123456789abcdef";

// Returns its output, and fails the test if it fails.
std::string succeed(const Words& command);

// Configures podman, and loads the images into it.
void set_up_podman();
std::unique_ptr<Child> start_containerd();
std::unique_ptr<Child> start_docker();

// Starts the container "agent" with the arguments, capabilities and mounts that the DaemonSet has.
// `config` is its config.toml. It returns when the daemon answers.
void start_agent(const std::string& config, const Words& more_arguments = {});
void stop_agent();

// Runs the node's own `alloctrace` against that daemon, which is quicker than `podman exec`.
nlohmann::json ask_agent(const std::string& command);

// The row of `ps` for the leaker in that container, once it has that name.
nlohmann::json await_leaker(const std::string& container);

}  // namespace alloctrace::testing
