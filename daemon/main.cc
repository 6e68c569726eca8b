#include <CLI/CLI.hpp>
#include <cstdio>
#include <limits>

#include "base/manual_page.h"
#include "daemon/agent/agent.h"
#include "daemon/config/config_values.h"
#include "daemon/config/listen_flags.h"
#include "daemon/daemon.h"
#include "engine/engine_flags.h"
#include "symbolizer/worker.h"

namespace alloctrace::daemon {
namespace {

constexpr int kUsageStatus = 2;

struct Flags {
  std::optional<std::string> config_path;
  bool check_config = false;
  Config given;
};

template <class Place, class Parse>
CLI::Option* add_value(CLI::App& app, const std::string& flag, const char* type, Place& place,
                       Parse parse, const std::string& help) {
  const auto set = [flag, &place, parse](const std::string& text) {
    place = static_cast<Place>(engine::value_of_flag(flag, parse(text)));
  };
  return app.add_option_function<std::string>(flag, set, help)->type_name(type);
}

void add_flags(CLI::App& app, Flags& flags) {
  Config& given = flags.given;
  app.set_version_flag("--version", "alloctraced " ALLOCTRACE_VERSION);
  app.add_option("--config", flags.config_path,
                 fmt::format("Flags win over it (default {}, if present)", kDefaultConfigPath))
      ->type_name("FILE");
  app.add_flag("--check-config", flags.check_config, "Check the config file and exit");
  add_value(app, "--socket", "PATH", given.socket_path, parse_text,
            "Serve the API here (default " + given.socket_path + ")");
  add_value(app, "--state-dir", "DIR", given.state_dir, parse_text,
            "Keep dumps and the debuginfod cache here (default " + given.state_dir + ")");
  CLI::Option* scope_pid = add_value(app, "--scope-pid", "PID", given.scope.pid,
                                     number_between(1, std::numeric_limits<pid_t>::max()),
                                     "Watch nothing but this process and its descendants");
  add_value(app, "--scope-cgroup", "PATH", given.scope.cgroup, parse_text,
            "Watch nothing but this cgroup and those below it")
      ->excludes(scope_pid);
  add_value(app, "--log-level", "LEVEL", given.log_level, parse_log_level,
            "debug, info (default), warning or error");
  add_listen_flags(app, given.listen);
  engine::add_engine_flags(app, given.engine);
  app.footer(
      "Examples:\n"
      "  alloctraced --scope-cgroup /system.slice/nginx.service\n"
      "  alloctraced --listen :9747 --listen-token-file /etc/alloctrace/token\n"
      "  alloctraced --config ./new.toml --check-config");
}

Config with_flags(Config config, const Config& given, const CLI::App& app) {
  const auto take = [&app](const char* flag, auto& place, const auto& value) {
    if (app.count(flag) > 0) place = value;
  };
  take("--socket", config.socket_path, given.socket_path);
  take("--state-dir", config.state_dir, given.state_dir);
  take("--scope-pid", config.scope, given.scope);
  take("--scope-cgroup", config.scope, given.scope);
  take("--log-level", config.log_level, given.log_level);
  config.listen = with_listen_flags(config.listen, given.listen);
  engine::EngineOptions& engine = config.engine;
  take("--buffer-bytes", engine.buffer_bytes, given.engine.buffer_bytes);
  take("--mapping-source", engine.mapping_source, given.engine.mapping_source);
  take("--no-return-probes", engine.return_probes, given.engine.return_probes);
  take("--pool", engine.pools, given.engine.pools);
  symbolizer::DebugSearch& search = engine.debug_search;
  take("--debug-dir", search.debug_dirs, given.engine.debug_search.debug_dirs);
  take("--debuginfod", search.debuginfod_urls, given.engine.debug_search.debuginfod_urls);
  return config;
}

int parse_and_run(int argc, char** argv) {
  Flags flags;
  CLI::App app("Keeps track of which code holds each process's memory, and answers `alloctrace`.",
               "alloctraced");
  add_flags(app, flags);
  add_manual_flag(app, 8, "keep track of which code holds each process's memory");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kUsageStatus;
  }
  const ConfigSource source = [&] {
    return load_config(flags.config_path).and_then([&](const Config& from_file) {
      Config config = with_flags(from_file, flags.given, app);
      return check_listen_settings(config.listen).map([&] { return std::move(config); });
    });
  };
  const auto config = source();
  if (!config) {
    fmt::print(stderr, "{}\n", config.error().message);
    return kUsageStatus;
  }
  if (!flags.check_config) return run_daemon(*config, source);
  if (flags.config_path || access(kDefaultConfigPath, F_OK) == 0) {
    fmt::print("{} is valid\n", printable(flags.config_path.value_or(kDefaultConfigPath)));
  } else {
    fmt::print("there is no {}, so the defaults apply\n", kDefaultConfigPath);
  }
  return 0;
}

}  // namespace
}  // namespace alloctrace::daemon

int main(int argc, char** argv) {
  alloctrace::symbolizer::serve_if_worker(argc, argv);
  alloctrace::daemon::serve_if_calibrator(argc, argv);
  try {
    return alloctrace::daemon::parse_and_run(argc, argv);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "alloctraced: %s\n", error.what());
    return 1;
  }
}
