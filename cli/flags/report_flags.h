// The commands that read a recording.
#pragma once

#include "cli/commands.h"
#include "cli/flags/flag_types.h"

namespace alloctrace::cli {

inline void add_report(CLI::App& app, int& status) {
  auto [command, arguments] = add_command<ReportArguments>(
      app, status, "report", "Show a recording; needs no privileges",
      "  alloctrace report leak.alloctrace --view peak --top 20\n"
      "  alloctrace report leak.alloctrace --format pprof -o heap.pb.gz",
      report_command);
  report::Options& options = arguments.options;
  command.add_option("FILE", arguments.file, "A *.alloctrace recording")->required()->type_name("");
  add_parsed(command, "--view", "VIEW", options.view, report::parse_view,
             "live (default), peak, allocated, temporary, spacetime, mapped or failed");
  add_parsed(command, "--format", "FORMAT", options.format, report::parse_format,
             "text (default), json, folded or pprof");
  add_parsed(command, "--unit", "bytes|count", options.unit, report::parse_unit,
             "What stacks are ranked by (default: bytes)");
  command.add_flag("--lines", options.lines, "Tell stacks apart by file and line");
  add_parsed(command, "-p,--pid", "PID", options.pid, parse_positive, "Only this process");
  add_parsed(command, "--top", "N", options.top, parse_positive,
             "Show N stacks, each whole (default: what fits a screen)");
  command.add_flag("--allocator-frames", options.allocator_frames,
                   "Keep malloc, operator new and the like in the stacks");
  command.add_option("-o,--output", arguments.output, "Default: standard output")->type_name("OUT");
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
  server::add_debug_flags(command, arguments.search, "Options");
}

}  // namespace alloctrace::cli
