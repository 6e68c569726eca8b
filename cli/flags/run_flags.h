// `alloctrace run`.
#pragma once

#include <absl/strings/match.h>

#include "cli/commands.h"
#include "cli/flags/flag_types.h"

namespace alloctrace::cli {

inline Result<int> parse_exit_code(const std::string& text) {
  if (auto code = parse_positive(text); code && *code <= 255) return code;
  return fail(ErrorKind::kInvalid, "'{}' is not a whole number from 1 to 255", printable(text));
}

// CLI11 gives "true" for a flag without a value.
inline Result<ErrorTool> parse_error_tool(const std::string& text) {
  if (text == "true") return ErrorTool::kHooks;
  if (absl::EqualsIgnoreCase(text, "memcheck")) return ErrorTool::kMemcheck;
  return fail(ErrorKind::kInvalid, "'{}' is not a tool; give --errors alone, or --errors=memcheck",
              printable(text));
}

inline void add_check_flags(CLI::App& command, RunArguments& arguments) {
  const std::string group = "Leaks and errors";
  command.add_flag("--leaks", arguments.leaks, "At each exit, find the blocks that are lost")
      ->group(group);
  command.add_flag("--errors")
      ->description(
          "Find bad frees, writes outside blocks and uninitialised output; "
          "--errors=memcheck finds more, slowly, through valgrind")
      ->each([&tool = arguments.errors](const std::string& text) {
        tool = value_of_flag("--errors", parse_error_tool(text));
      })
      ->group(group);
  command
      .add_option("--suppressions", arguments.suppression_files,
                  "Leave out what matches a file of valgrind's or LeakSanitizer's")
      ->type_name("FILE")
      ->allow_extra_args(false)
      ->group(group);
  add_parsed(command, "--error-exitcode", "N", arguments.error_exitcode, parse_exit_code,
             "Exit with N after a leak or an error, or if a process could not be checked")
      ->group(group);
}

inline void add_run(CLI::App& app, int& status) {
  auto [command, arguments] = add_command<RunArguments>(
      app, status, "run", "Run a command, trace it and its children, and print a summary",
      "  alloctrace run -- ./server --port 8080\n"
      "  alloctrace run --leaks --error-exitcode 23 -- ./unit_tests\n"
      "  alloctrace run --errors --leaks -- ./driver_test\n"
      "  alloctrace run --sampler -- ./busy_server\n"
      "  alloctrace run --sample-bytes 512K -o build.alloctrace -- make -j8",
      run_command);
  command.add_option("COMMAND", arguments.command, "The command and its arguments")
      ->required()
      ->type_name("");
  command.positionals_at_end();
  add_parsed(command, "--heap-source", "auto|in-process|probes", arguments.engine.heap_source,
             engine::parse_heap_source,
             "Record calls in the process, or by probes, which need root (default: whichever sees "
             "all of each process)");
  command.add_flag_callback(
      "--no-wait", [&waits = arguments.waits_for_descendants] { waits = false; },
      "End with the command, even if it leaves processes running");
  add_sample_bytes(command, arguments.sample_bytes);
  command.add_flag("--sampler", arguments.sampler,
                   "Sample inside the process, at almost no cost (default: every 512K)");
  command.add_option("-o,--output", arguments.output, "Save the recording")->type_name("FILE");
  add_check_flags(command, arguments);
  engine::add_engine_flags(command, arguments.engine);
  add_no_debuginfod(command, arguments.without_debuginfod, "Engine");
}

}  // namespace alloctrace::cli
