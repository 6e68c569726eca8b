// The commands that ask the daemon.
#pragma once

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
      app, status, "status", "Show what the daemon is doing; succeeds once it is tracing", "",
      [](const Query& given) { return print(describe_status(given.socket, given.json)); });
  add_socket(command, query.socket);
  add_text_or_json(command, query.json);
}

inline void add_daemon_commands(CLI::App& app, int& status) { add_status(app, status); }

}  // namespace alloctrace::cli
