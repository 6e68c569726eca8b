// The commands that look at one running process.
#pragma once

#include "analysis/maps/explain_maps.h"
#include "cli/commands.h"
#include "cli/flags/flag_types.h"
#include "cli/terminal.h"

namespace alloctrace::cli {

inline void add_capture(CLI::App& app, int& status) {
  const auto engine_flags = std::make_shared<std::vector<CLI::Option*>>();
  auto [command, arguments] = add_command<CaptureArguments>(
      app, status, "capture", "Trace a running process for a while",
      "  alloctrace capture --pid 4242 --duration 30s -o leak.alloctrace\n"
      "  alloctrace capture --pid $(pidof redis-server) --sample-bytes 512K",
      [engine_flags](CaptureArguments given) {
        // A daemon has its own settings.
        for (const CLI::Option* flag : *engine_flags) given.without_daemon |= flag->count() > 0;
        return capture_command(given);
      });
  add_parsed(command, "-p,--pid", "PID", arguments.pid, parse_positive, "The process")->required();
  add_parsed(command, "-d,--duration", "TIME", arguments.duration, parse_window,
             "Such as 10s or 2m (default: until Ctrl-C or the process's end)");
  add_sample_bytes(command, arguments.sample_bytes);
  add_recording_output(command, arguments.output);
  add_socket(command, arguments.socket);
  command.add_flag("--no-daemon", arguments.without_daemon,
                   "Trace from this process even if a daemon is there; any Engine flag implies it");
  engine::add_engine_flags(command, arguments.engine);
  *engine_flags =
      command.get_options([](CLI::Option* flag) { return flag->get_group() == "Engine"; });
}

inline void add_maps(CLI::App& app, int& status) {
  auto [command, options] = add_command<maps::MapsOptions>(
      app, status, "maps", "Set each module's mmap extents beside its segments and dwfl extent",
      "  alloctrace maps --pid 4242",
      [](const maps::MapsOptions& given) { return print(maps::explain_maps(given)); });
  add_parsed(command, "-p,--pid", "PID", options.pid, parse_positive, "The process")->required();
  add_text_or_json(command, options.json);
}

}  // namespace alloctrace::cli
