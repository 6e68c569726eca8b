#include <CLI/CLI.hpp>
#include <cstdio>
#include <limits>

#include "base/manual_page.h"
#include "daemon/config/config_values.h"
#include "daemon/daemon.h"
#include "engine/engine_flags.h"
#include "engine/probes/probe_cost_calibrator.h"
#include "symbolizer/worker.h"

namespace alloctrace::daemon {
namespace {

constexpr int kUsageStatus = 2;

struct Flags {
  std::optional<std::string> config_path;
  bool check_config = false;
  Config config;
};

void add_listen_flags(CLI::App& app, ListenSettings& listen) {
  constexpr const char* kGroup = "Network";
  add_parsed(app, "--listen", "HOST:PORT", listen.address, parse_listen_address,
             "Serve metrics, profiles and reports here, read-only (default off)")
      ->group(kGroup);
  // Either of these two flags overrides both of the file's keys.
  const auto set_auth = [&listen](const std::string& token_file, bool no_auth) {
    listen.token_file = token_file;
    listen.no_auth = no_auth;
  };
  CLI::Option* token = app.add_option_function<std::string>(
      "--listen-token-file",
      [set_auth](const std::string& file) {
        set_auth(value_of_flag("--listen-token-file", parse_text(file)), false);
      },
      "Ask clients for the token in this file");
  token->type_name("FILE")->group(kGroup);
  app.add_flag_callback(
         "--listen-no-auth", [set_auth] { set_auth("", true); },
         "Show every process to whoever can connect")
      ->excludes(token)
      ->group(kGroup);
  add_parsed(app, "--listen-tls-cert", "FILE", listen.tls_cert_file, parse_text,
             "Serve HTTPS with this PEM certificate")
      ->group(kGroup);
  add_parsed(app, "--listen-tls-key", "FILE", listen.tls_key_file, parse_text,
             "The certificate's PEM key")
      ->group(kGroup);
  const auto set_hosts = [&listen](const std::vector<std::string>& names) {
    listen.hosts.clear();
    for (const std::string& name : names) {
      listen.hosts.push_back(value_of_flag("--listen-host", parse_host_pattern(name)));
    }
  };
  app.add_option_function<std::vector<std::string>>(
         "--listen-host", set_hosts, "Accept this name of the host too, or a pattern with *")
      ->type_name("NAME")
      ->allow_extra_args(false)
      ->group(kGroup);
}

void add_flags(CLI::App& app, Flags& flags) {
  Config& config = flags.config;
  app.set_version_flag("--version", "alloctraced " ALLOCTRACE_VERSION);
  app.add_option("--config", flags.config_path,
                 fmt::format("Flags win over it (default {}, if present)", kDefaultConfigPath))
      ->type_name("FILE");
  app.add_flag("--check-config", flags.check_config, "Check the config file and exit");
  add_parsed(app, "--socket", "PATH", config.socket_path, parse_text,
             "Serve the API here (default " + config.socket_path + ")");
  add_parsed(app, "--state-dir", "DIR", config.state_dir, parse_text,
             "Keep dumps and the debuginfod cache here (default " + config.state_dir + ")");
  CLI::Option* scope_pid = add_parsed(app, "--scope-pid", "PID", config.scope.pid,
                                      number_between(1, std::numeric_limits<pid_t>::max()),
                                      "Watch nothing but this process and its descendants");
  add_parsed(app, "--scope-cgroup", "PATH", config.scope.cgroup, parse_text,
             "Watch nothing but this cgroup and those below it")
      ->excludes(scope_pid);
  add_parsed(app, "--log-level", "LEVEL", config.log_level, parse_log_level,
             "debug, info (default), warning or error");
  add_listen_flags(app, config.listen);
  engine::add_engine_flags(app, config.engine);
  app.footer(
      "Examples:\n"
      "  alloctraced --scope-cgroup /system.slice/nginx.service\n"
      "  alloctraced --listen :9747 --listen-token-file /etc/alloctrace/token\n"
      "  alloctraced --config ./new.toml --check-config");
}

// Flags win over the file, so their callbacks run again on what was read from it.
Result<Config> read_config(CLI::App& app, Flags& flags) {
  auto from_file = load_config(flags.config_path);
  if (!from_file) return from_file;
  flags.config = *std::move(from_file);
  for (CLI::Option* flag : app.get_options()) {
    if (flag->count() > 0) flag->run_callback();
  }
  return check_listen_settings(flags.config.listen).map([&] { return flags.config; });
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
  const ConfigSource source = [&] { return read_config(app, flags); };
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
  alloctrace::engine::serve_if_calibrator(argc, argv);
  try {
    return alloctrace::daemon::parse_and_run(argc, argv);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "alloctraced: %s\n", error.what());
    return 1;
  }
}
