// The kinds of flag that commands share. CLI11 is slow to compile, so the files of this folder are
// headers that main.cc alone includes.
#pragma once

#include <CLI/CLI.hpp>
#include <charconv>
#include <limits>

#include "engine/engine_flags.h"
#include "report/report.h"

namespace alloctrace::cli {

// CLI11 would read 010 as octal.
inline Result<int> parse_positive(const std::string& text) {
  int number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error == std::errc() && end == text.data() + text.size() && number > 0) return number;
  return fail(ErrorKind::kInvalid, "'{}' is not a whole number from 1 to {}", printable(text),
              std::numeric_limits<int>::max());
}

inline Result<uint64_t> parse_sample_bytes(const std::string& text) {
  auto bytes = parse_bytes(text);
  if (!bytes || *bytes <= engine::kMaxSampleBytes) return bytes;
  return fail(ErrorKind::kLimit, "'{}' is more than the limit of {}", printable(text),
              format_bytes(engine::kMaxSampleBytes));
}

inline Result<std::chrono::nanoseconds> parse_window(const std::string& text) {
  auto duration = parse_duration(text);
  if (!duration || duration->count() > 0) return duration;
  return fail(ErrorKind::kInvalid, "it must be more than 0; leave it out to capture until Ctrl-C");
}

inline Result<bool> parse_is_json(const std::string& text) {
  const auto format = report::parse_format(text);
  if (format == report::Format::kText || format == report::Format::kJson) {
    return format == report::Format::kJson;
  }
  return fail(ErrorKind::kInvalid, "'{}' is not a format here; choose text or json",
              printable(text));
}

inline Result<std::string> parse_pattern(const std::string& text) {
  constexpr size_t kMostBytes = 4096;
  if (!text.empty() && text.size() <= kMostBytes) return text;
  return fail(ErrorKind::kInvalid, "it must have from 1 to {} characters", kMostBytes);
}

// `report` has had --unit for what it ranks by from the start, and so takes both meanings there.
struct SelectionFlags {
  const char* pid_help = "The process";
  bool is_required = true;
  bool has_children = true;
  bool has_unit = true;
  bool has_exe = false;
};

inline CLI::Option* add_exe(CLI::App& command, ProcessSelection& selection) {
  return add_parsed(command, "--exe", "GLOB", selection.executable, parse_pattern,
                    "The processes whose program has this file name or path");
}

inline void add_selection(CLI::App& command, ProcessSelection& selection, SelectionFlags flags) {
  add_parsed(command, "-p,--pid", "PID", selection.pid, parse_positive, flags.pid_help);
  add_parsed(command, "--name", "GLOB", selection.name, parse_pattern,
             "The processes with this name, or whose program has it");
  if (flags.has_exe) add_exe(command, selection);
  add_parsed(
      command, "--container", "NAME", selection.container, parse_pattern,
      "The processes in this container, by its name, its ID, POD/NAME or NAMESPACE/POD/NAME");
  if (flags.has_unit) {
    add_parsed(command, "--unit", "UNIT", selection.unit, parse_pattern,
               "The processes of this systemd unit");
  }
  if (flags.has_children)
    command.add_flag("--children", selection.children, "Their descendants too");
  command.parse_complete_callback([&selection, flags] {
    if (selection.is_empty() && (flags.is_required || selection.children))
      throw CLI::RequiredError("--pid, --name, --unit or --container");
  });
}

inline void add_sample_bytes(CLI::App& command, uint64_t& place) {
  add_parsed(command, "--sample-bytes", "N", place, parse_sample_bytes,
             "Record one allocation in every N bytes on average, such as 512K (default: all)");
}

inline void add_socket(CLI::App& command, std::optional<std::string>& place) {
  command
      .add_option(
          "--socket", place,
          "The daemon's socket (default: $ALLOCTRACE_SOCKET, then /run/alloctrace/api.sock)")
      ->type_name("PATH");
}

inline void add_recording_output(CLI::App& command, std::optional<std::string>& place) {
  command
      .add_option("-o,--output", place,
                  "Where to save the recording (default: NAME.PID.TIME.alloctrace)")
      ->type_name("FILE");
}

inline void add_text_or_json(CLI::App& command, bool& json) {
  add_parsed(command, "--format", "text|json", json, parse_is_json, "Default: text");
}

// Adds a command whose flags are parsed into a new `Arguments`. `run` gives the exit status.
template <class Arguments, class Run>
std::pair<CLI::App&, Arguments&> add_command(CLI::App& app, int& status, const char* name,
                                             const char* summary, const std::string& examples,
                                             Run run) {
  CLI::App* command = app.add_subcommand(name, summary);
  const auto arguments = std::make_shared<Arguments>();
  command->footer("Examples:\n" + examples);
  command->callback([&status, arguments, run] { status = run(*arguments); });
  return {*command, *arguments};
}

inline void add_no_debuginfod(CLI::App& command, bool& disabled, const char* group) {
  command
      .add_flag("--no-debuginfod", disabled,
                "Ask no debuginfod server (default: those in DEBUGINFOD_URLS)")
      ->group(group);
}

}  // namespace alloctrace::cli
