#pragma once

#include <sys/types.h>

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "api/unix_socket.h"
#include "base/result.h"
#include "daemon/agent/policy.h"
#include "daemon/config/listen_settings.h"
#include "daemon/dumps/settings.h"
#include "daemon/metrics/settings.h"
#include "engine/options.h"

namespace alloctrace::daemon {

inline constexpr const char* kDefaultConfigPath = "/etc/alloctrace/config.toml";

// Everything that the daemon can be told. docs/config.md has the keys.
struct Config {
  std::string socket_path = api::kDefaultSocketPath;
  std::string state_dir = "/var/lib/alloctrace";
  Scope scope;
  std::string log_level = "info";  // as spdlog names them
  std::optional<gid_t> access_group;
  Policy policy;
  DumpSettings dumps;
  MetricsSettings metrics;
  ListenSettings listen;
  engine::EngineOptions engine{.buffer_bytes = uint64_t{16} << 20, .always_on = true};

  // What the file gave for each key that is read at the start alone, by "section.key".
  std::map<std::string, std::string> restart_keys;
};

// An error lists every problem, each on a line that begins "`name`:LINE: ".
Result<Config> parse_config(std::string_view text, const std::string& name);

// Without a `path`: the default file, or the defaults if there is none.
Result<Config> load_config(const std::optional<std::string>& path);

std::vector<std::string> keys_needing_restart(const Config& running, const Config& wanted);

}  // namespace alloctrace::daemon
