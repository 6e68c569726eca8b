// `alloctrace run`.
#pragma once

#include "cli/commands.h"
#include "cli/flags/flag_types.h"

namespace alloctrace::cli {

inline void add_run(CLI::App& app, int& status) {
  auto [command, arguments] = add_command<RunArguments>(
      app, status, "run", "Run a command, trace it and its children, and print a summary",
      "  alloctrace run -- ./server --port 8080\n"
      "  alloctrace run --sample-bytes 512K -o build.alloctrace -- make -j8",
      run_command);
  command.add_option("COMMAND", arguments.command, "The command and its arguments")
      ->required()
      ->type_name("");
  command.positionals_at_end();
  add_sample_bytes(command, arguments.sample_bytes);
  command.add_option("-o,--output", arguments.output, "Save the recording")->type_name("FILE");
  server::add_engine_flags(command, arguments.engine);
}

}  // namespace alloctrace::cli
