// The commands that ask the daemon.
#pragma once

#include "cli/commands.h"
#include "cli/flags/flag_types.h"

namespace alloctrace::cli {

inline void add_status(CLI::App& app, int& status) {
  auto [command, arguments] = add_command<QueryArguments>(
      app, status, "status", "Show what the daemon is doing; succeeds once it is tracing",
      "  alloctrace status\n"
      "  alloctrace status --format json | jq .lost_events",
      status_command);
  add_socket(command, arguments.socket);
  add_text_or_json(command, arguments.json);
}

inline void add_ps(CLI::App& app, int& status) {
  auto [command, arguments] = add_command<QueryArguments>(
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
  add_selection(command, arguments.selection,
                {"The process (default: all that you may see)", false});
  add_recording_output(command, arguments.output);
  add_socket(command, arguments.socket);
}

inline void add_dumps(CLI::App& app, int& status) {
  auto [command, arguments] = add_command<DumpsArguments>(
      app, status, "dumps", "List the dumps of processes that died of memory, or show or save one",
      "  alloctrace dumps\n"
      "  alloctrace dumps latest\n"
      "  alloctrace dumps latest -o oom.alloctrace",
      dumps_command);
  CLI::Option* id =
      command.add_option("ID", arguments.id, "A dump to show, or `latest`")->type_name("");
  command.add_option("-o,--output", arguments.output, "Save the dump here instead")
      ->type_name("FILE")
      ->needs(id);
  add_socket(command, arguments.socket);
  command
      .add_option("--state-dir", arguments.state_dir, "Read this state folder, without a daemon")
      ->type_name("DIR")
      ->excludes("--socket");
  add_text_or_json(command, arguments.json);
  command.get_option("--format")->excludes(id);
}

}  // namespace alloctrace::cli
