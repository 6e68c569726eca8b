// The commands that ask the daemon.
#pragma once

#include "cli/agent_commands.h"
#include "cli/flags/flag_types.h"
#include "cli/status_command.h"
#include "cli/terminal.h"

namespace alloctrace::cli {

inline void add_status(CLI::App& app, int& status) {
  struct Query {
    std::optional<std::string> socket;
    bool json = false;
  };
  auto [command, query] = add_command<Query>(
      app, status, "status", "Show what the daemon is doing; succeeds once it is tracing",
      "  alloctrace status\n"
      "  alloctrace status --format json | jq .lost_events",
      [](const Query& given) { return print(describe_status(given.socket, given.json)); });
  add_socket(command, query.socket);
  add_text_or_json(command, query.json);
}

inline void add_ps(CLI::App& app, int& status) {
  auto [command, arguments] = add_command<PsArguments>(
      app, status, "ps", "List the processes that the daemon watches, largest first",
      "  alloctrace ps\n"
      "  alloctrace ps --format json | jq '.processes[] | select(.rising)'",
      ps_command);
  add_socket(command, arguments.socket);
  add_text_or_json(command, arguments.json);
}

inline void add_top(CLI::App& app, int& status) {
  auto [command, arguments] = add_command<TopArguments>(
      app, status, "top", "Follow the daemon's processes live, and look at their stacks",
      "  alloctrace top\n"
      "  alloctrace top --interval 10s",
      top_command);
  const auto parse_interval = [](const std::string& text) -> Result<std::chrono::nanoseconds> {
    auto interval = parse_duration(text);
    if (!interval || *interval >= std::chrono::milliseconds(100)) return interval;
    return fail(ErrorKind::kInvalid, "it must be at least 100ms");
  };
  add_parsed(command, "--interval", "TIME", arguments.interval, parse_interval,
             "Between refreshes (default: 2s)");
  add_socket(command, arguments.socket);
}

inline void add_dump(CLI::App& app, int& status) {
  auto [command, arguments] = add_command<DumpArguments>(
      app, status, "dump", "Save what the daemon knows now of who holds memory",
      "  alloctrace dump --pid 4242 -o app.alloctrace\n"
      "  alloctrace dump -o host.alloctrace",
      dump_command);
  add_parsed(command, "-p,--pid", "PID", arguments.pid, parse_positive,
             "The process (default: all that you may see)");
  command
      .add_option("-o,--output", arguments.output,
                  "Where to save the recording (default: NAME.PID.TIME.alloctrace)")
      ->type_name("FILE");
  add_socket(command, arguments.socket);
}

inline void add_daemon_commands(CLI::App& app, int& status) {
  add_status(app, status);
  add_ps(app, status);
  add_top(app, status);
  add_dump(app, status);
}

}  // namespace alloctrace::cli
