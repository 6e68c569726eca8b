// The commands that look at running processes.
#pragma once

#include "analysis/maps/explain_maps.h"
#include "cli/commands.h"
#include "cli/flags/flag_types.h"
#include "cli/running_processes.h"
#include "cli/terminal.h"

namespace alloctrace::cli {

inline void add_capture(CLI::App& app, int& status) {
  const auto engine_flags = std::make_shared<std::vector<CLI::Option*>>();
  auto [command, arguments] = add_command<CaptureArguments>(
      app, status, "capture", "Trace running processes for a while",
      "  alloctrace capture --pid 4242 --duration 30s -o leak.alloctrace\n"
      "  alloctrace capture --name redis-server --sample-bytes 512K\n"
      "  alloctrace capture --unit nginx --children --duration 1m",
      [engine_flags](CaptureArguments given) {
        // A daemon has its own settings.
        for (const CLI::Option* flag : *engine_flags) given.without_daemon |= flag->count() > 0;
        return capture_command(given);
      });
  add_selection(command, arguments.selection, {});
  add_parsed(command, "-d,--duration", "TIME", arguments.duration, parse_window,
             "Such as 10s or 2m (default: until Ctrl-C or the process's end)");
  add_sample_bytes(command, arguments.sample_bytes);
  add_parsed(
      command, "--heap-source", "auto|in-process|probes", arguments.heap_source,
      engine::parse_heap_source,
      "Put hooks into the process, or probes, which need root (default: hooks where that is safe)");
  add_parsed(
      command, "--max-slowdown", "FACTOR", arguments.max_slowdown, engine::parse_max_slowdown,
      "Sample, or else end, where a process's CPU time would rise by more, such as 5x or none "
      "(default: 2x; none with --heap-source probes)");
  add_recording_output(command, arguments.output);
  add_socket(command, arguments.socket);
  command.add_flag("--no-daemon", arguments.without_daemon,
                   "Trace from this process even if a daemon is there; any Engine flag implies it");
  engine::add_engine_flags(command, arguments.engine);
  add_no_debuginfod(command, arguments.without_debuginfod, "Engine");
  *engine_flags =
      command.get_options([](CLI::Option* flag) { return flag->get_group() == "Engine"; });
}

inline void add_attach(CLI::App& app, int& status) {
  auto [command, arguments] = add_command<AttachArguments>(
      app, status, "attach", "Leave the sampler in running processes, for the daemon to read",
      "  alloctrace attach --pid 4242\n"
      "  alloctrace attach --unit nginx --sample-bytes 128K",
      attach_command);
  add_selection(command, arguments.selection, {});
  add_parsed(command, "--sample-bytes", "N", arguments.sample_bytes, parse_sample_bytes,
             "Sample one allocation in every N bytes on average (default: 512K)");
  add_socket(command, arguments.socket);
}

inline void add_detach(CLI::App& app, int& status) {
  auto [command, arguments] = add_command<AttachArguments>(
      app, status, "detach", "Turn an attached sampler off, and take its hooks out",
      "  alloctrace detach --pid 4242", detach_command);
  add_selection(command, arguments.selection, {});
  add_socket(command, arguments.socket);
  command.get_option("--socket")->group("");  // so that it takes all that `attach` was given
}

inline void add_maps(CLI::App& app, int& status) {
  struct Arguments {
    ProcessSelection selection;
    std::optional<std::string> module;
    bool json = false;
  };
  auto [command, arguments] = add_command<Arguments>(
      app, status, "maps", "Set each module's mmap extents beside its segments and dwfl extent",
      "  alloctrace maps --pid 4242\n"
      "  alloctrace maps --pid 4242 --module libc",
      [](const Arguments& given) {
        return print(find_one_process(given.selection).and_then([&](pid_t pid) {
          return maps::explain_maps({.pid = pid, .json = given.json, .module = given.module});
        }));
      });
  add_selection(command, arguments.selection, {.has_children = false});
  add_parsed(command, "--module", "GLOB", arguments.module, parse_pattern,
             "Only the files with this name or path, such as libc or 'libssl*'");
  add_text_or_json(command, arguments.json);
}

}  // namespace alloctrace::cli
