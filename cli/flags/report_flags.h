// The commands that read a recording.
#pragma once

#include "cli/commands.h"
#include "cli/flags/flag_types.h"

namespace alloctrace::cli {

inline void add_report(CLI::App& app, int& status) {
  auto [command, arguments] = add_command<ReportArguments>(
      app, status, "report", "Show a recording; needs no privileges",
      "  alloctrace report leak.alloctrace --view peak --top 20\n"
      "  alloctrace report after.alloctrace --base before.alloctrace\n"
      "  alloctrace report leak.alloctrace --alloc-fn xmalloc --focus '^parse' --group-by line\n"
      "  alloctrace report leak.alloctrace --format html -o leak.html\n"
      "  alloctrace report leak.alloctrace --format pprof -o heap.pb.gz",
      report_command);
  report::Options& options = arguments.options;
  command.add_option("FILE", arguments.file, "A *.alloctrace recording")->required()->type_name("");
  add_parsed(command, "--view", "VIEW", options.view, report::parse_view,
             "live, peak, allocated, temporary, spacetime, mapped, resident, growth, failed, lost, "
             "pinned or errors (default: live; in text and HTML, the one that fits the recording)");
  add_parsed(command, "--format", "FORMAT", options.format, report::parse_format,
             "text (default), json, folded, pprof, massif or html");
  const auto set_unit = [&options](const std::vector<std::string>& words) {
    for (const std::string& word : words) {
      if (const auto unit = report::parse_unit(word)) {
        options.unit = *unit;
      } else if (word.find('.') != std::string::npos) {
        options.selection.unit = value_of_flag("--unit", parse_pattern(word));
      } else {
        throw CLI::ValidationError(
            "--unit",
            unit.error().message + ", or give a systemd unit's whole name, as web.service");
      }
    }
  };
  command
      .add_option_function<std::vector<std::string>>(
          "--unit", set_unit,
          "What stacks are ranked by (default: bytes); or only the processes of a systemd unit, "
          "such as web.service")
      ->type_name("bytes|count")
      ->allow_extra_args(false);
  command.add_flag("--lines", options.lines, "Tell stacks apart by file and line");
  add_selection(
      command, options.selection,
      {.pid_help = "Only this process", .is_required = false, .has_unit = false, .has_exe = true});
  add_parsed(command, "--top", "N", options.top, parse_positive,
             "Show N stacks, each whole (default: what fits a screen)");
  command.add_flag("--details", options.details,
                   "Add every view's total, the coverage and the parts of the RSS to the text");
  command.add_flag("--allocator-frames", options.allocator_frames,
                   "Keep malloc, operator new and the like in the stacks");
  command.add_flag("--interpreter-frames", options.interpreter_frames,
                   "Keep the native frames of Python, the JVM and node in the stacks");
  CLI::Option* base =
      command
          .add_option("--base", arguments.base, "Show what grew and shrank since this recording")
          ->type_name("FILE");
  add_parsed(command, "--base-pid", "PID", options.base_pid, parse_positive,
             "Only this process of the base (default: the one that matches --pid)")
      ->needs(base);
  command.add_option("--focus", options.focus, "Only stacks with a frame whose name matches")
      ->type_name("REGEX");
  command.add_option("--ignore", options.ignore, "No stacks with a frame whose name matches")
      ->type_name("REGEX");
  command
      .add_option("--alloc-fn", options.allocator_functions,
                  "Charge what this wrapper allocates to its caller; may be repeated")
      ->type_name("NAME")
      ->allow_extra_args(false);
  add_parsed(command, "--group-by", "WHAT", options.grouping, report::parse_grouping,
             "stack (default); the innermost function, line or module; or the blocks' thread, size "
             "or age");
  command.add_option("-o,--output", arguments.output, "Default: standard output")->type_name("OUT");
}

inline void add_check(CLI::App& app, int& status) {
  auto [command, arguments] = add_command<CheckArguments>(
      app, status, "check",
      "Hold a recording against limits; exits 4 past one, and 3 if it is incomplete",
      "  alloctrace check test.alloctrace --max-peak 64M --max-leaked 0\n"
      "  alloctrace check suite.alloctrace --exe 'parser_*' --max-allocations 250k\n"
      "  alloctrace check new.alloctrace --base main.alloctrace --max-growth 5%",
      check_command);
  check::Limits& limits = arguments.options.limits;
  command.add_option("FILE", arguments.file, "A recording from `alloctrace run`")
      ->required()
      ->type_name("");
  add_parsed(command, "--max-peak", "SIZE", limits.peak_bytes, parse_bytes,
             "The most heap at one moment, such as 64M");
  add_parsed(command, "--max-leaked", "SIZE", limits.leaked_bytes, parse_bytes,
             "The most that is lost, after `run --leaks`; otherwise, that is not freed at exit");
  add_parsed(command, "--max-allocations", "N", limits.allocations, check::parse_count,
             "The most allocations, such as 250k");
  add_parsed(command, "--max-errors", "N", limits.errors, check::parse_count,
             "The most distinct memory errors, after `run --errors` (default: 0)");
  CLI::Option* base =
      command.add_option("--base", arguments.base, "The recording that --max-growth compares with")
          ->type_name("FILE");
  base->needs(add_parsed(command, "--max-growth", "GROWTH", limits.growth, check::parse_growth,
                         "How much the peak, and the leaks, may each grow: a share such as 5%, or "
                         "a size")
                  ->needs(base));
  ProcessSelection& selection = arguments.options.selection;
  CLI::Option* exe = add_exe(command, selection);
  command.add_flag("--children", selection.children, "Their descendants too")->needs(exe);
  add_parsed(command, "--top", "N", arguments.options.top, parse_positive,
             "Past a limit, show N stacks, each whole");
  add_text_or_json(command, arguments.options.json);
}

inline void add_symbolize(CLI::App& app, int& status) {
  auto [command, arguments] = add_command<SymbolizeArguments>(
      app, status, "symbolize", "Name a recording's frames from debug files, by build ID",
      "  alloctrace symbolize leak.alloctrace --debug-dir ./debug -o named.alloctrace",
      symbolize_command);
  command.add_option("FILE", arguments.file, "A *.alloctrace recording")->required()->type_name("");
  command.add_option("-o,--output", arguments.output, "The new recording; it may be FILE")
      ->required()
      ->type_name("OUT");
  engine::add_debug_flags(command, arguments.search, "Options");
  add_no_debuginfod(command, arguments.without_debuginfod, "Options");
}

}  // namespace alloctrace::cli
