#include <CLI/CLI.hpp>
#include <cstdio>
#include <limits>

#include "daemon/server/daemon.h"
#include "daemon/server/engine_flags.h"
#include "symbolizer/worker.h"

namespace alloctrace::server {
namespace {

constexpr int kUsageStatus = 2;

void add_flags(CLI::App& app, DaemonOptions& options) {
  app.set_version_flag("--version", "alloctraced " ALLOCTRACE_VERSION);
  app.add_option("--socket", options.socket_path,
                 "Serve the API here (default " + options.socket_path + ")")
      ->type_name("PATH");
  app.add_option("--state-dir", options.state_dir,
                 "Keep the debuginfod cache here (default " + options.state_dir + ")")
      ->type_name("DIR");
  app.add_option("--scope-pid", options.scope_pid,
                 "Capture nothing but this process and its descendants")
      ->check(CLI::Range(1, std::numeric_limits<pid_t>::max()).description(""))
      ->type_name("PID");
  app.add_option("--log-level", options.log_level, "debug, info (default), warning or error")
      ->transform(CLI::IsMember({"debug", "info", "warning", "warn", "error"}, CLI::ignore_case)
                      .description(""))
      ->type_name("LEVEL");
  add_engine_flags(app, options.engine);
}

int parse_and_run(int argc, char** argv) {
  DaemonOptions options;
  CLI::App app("Captures memory allocations on request, through an HTTP API on a Unix socket.",
               "alloctraced");
  add_flags(app, options);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kUsageStatus;
  }
  return run_daemon(options);
}

}  // namespace
}  // namespace alloctrace::server

int main(int argc, char** argv) {
  alloctrace::symbolizer::serve_if_worker(argc, argv);
  try {
    return alloctrace::server::parse_and_run(argc, argv);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "alloctraced: %s\n", error.what());
    return 1;
  }
}
