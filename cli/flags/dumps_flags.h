#pragma once

#include "cli/dumps_command.h"
#include "cli/flags/flag_types.h"

namespace alloctrace::cli {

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
