// The command line: each command's flags and help.
#include <CLI/CLI.hpp>
#include <charconv>
#include <limits>

#include "cli/commands.h"
#include "cli/maps_command.h"
#include "cli/status_command.h"
#include "cli/terminal.h"
#include "daemon/server/engine_flags.h"
#include "symbolizer/worker.h"

namespace alloctrace::cli {
namespace {

// A flag whose text `parse` turns into the value of `place`.
template <class Place, class Parse>
CLI::Option* add_parsed(CLI::App& command, const std::string& flag, const char* type, Place& place,
                        Parse parse, const std::string& help) {
  const auto set = [flag, &place, parse](const std::string& text) {
    place = server::value_of_flag(flag, parse(text));
  };
  return command.add_option_function<std::string>(flag, set, help)->type_name(type);
}

// CLI11 would read 010 as octal.
Result<int> parse_positive(const std::string& text) {
  int number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error == std::errc() && end == text.data() + text.size() && number > 0) return number;
  return fail(ErrorKind::kInvalid, "'{}' is not a whole number from 1 to {}", printable(text),
              std::numeric_limits<int>::max());
}

Result<uint64_t> parse_sample_bytes(const std::string& text) {
  auto bytes = parse_bytes(text);
  if (!bytes || *bytes <= agent::kMaxSampleBytes) return bytes;
  return fail(ErrorKind::kLimit, "'{}' is more than the limit of {}", printable(text),
              format_bytes(agent::kMaxSampleBytes));
}

Result<std::chrono::nanoseconds> parse_window(const std::string& text) {
  auto duration = parse_duration(text);
  if (!duration || duration->count() > 0) return duration;
  return fail(ErrorKind::kInvalid, "it must be more than 0; leave it out to capture until Ctrl-C");
}

Result<bool> parse_is_json(const std::string& text) {
  const auto format = report::parse_format(text);
  if (format == report::Format::kText || format == report::Format::kJson) {
    return format == report::Format::kJson;
  }
  return fail(ErrorKind::kInvalid, "'{}' is not a format here; choose text or json",
              printable(text));
}

void add_sample_bytes(CLI::App& command, uint64_t& place) {
  add_parsed(command, "--sample-bytes", "N", place, parse_sample_bytes,
             "Record one allocation in every N bytes on average, such as 512K (default: all)");
}

void add_socket(CLI::App& command, std::optional<std::string>& place) {
  command
      .add_option(
          "--socket", place,
          "The daemon's socket (default: $ALLOCTRACE_SOCKET, then /run/alloctrace/api.sock)")
      ->type_name("PATH");
}

void add_text_or_json(CLI::App& command, bool& json) {
  add_parsed(command, "--format", "text|json", json, parse_is_json, "Default: text");
}

// Adds a command whose flags are parsed into a new `Arguments`. `run` gives the exit status.
template <class Arguments, class Run>
std::pair<CLI::App&, Arguments&> add_command(CLI::App& app, int& status, const char* name,
                                             const char* summary, const std::string& examples,
                                             Run run) {
  CLI::App* command = app.add_subcommand(name, summary);
  const auto arguments = std::make_shared<Arguments>();
  command->footer(examples.empty() ? "" : "Examples:\n" + examples);
  command->callback([&status, arguments, run] { status = run(*arguments); });
  return {*command, *arguments};
}

void add_run(CLI::App& app, int& status) {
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

void add_capture(CLI::App& app, int& status) {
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
  command
      .add_option("-o,--output", arguments.output,
                  "Where to save the recording (default: NAME.PID.TIME.alloctrace)")
      ->type_name("FILE");
  add_socket(command, arguments.socket);
  command.add_flag("--no-daemon", arguments.without_daemon,
                   "Trace from this process even if a daemon is there; any Engine flag implies it");
  server::add_engine_flags(command, arguments.engine);
  *engine_flags =
      command.get_options([](CLI::Option* flag) { return flag->get_group() == "Engine"; });
}

void add_report(CLI::App& app, int& status) {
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

void add_symbolize(CLI::App& app, int& status) {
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

void add_maps(CLI::App& app, int& status) {
  auto [command, options] = add_command<MapsOptions>(
      app, status, "maps", "Set each module's mmap extents beside its segments and dwfl extent",
      "  alloctrace maps --pid 4242",
      [](const MapsOptions& given) { return print(explain_maps(given)); });
  add_parsed(command, "-p,--pid", "PID", options.pid, parse_positive, "The process")->required();
  add_text_or_json(command, options.json);
}

void add_status(CLI::App& app, int& status) {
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

int parse_and_run(int argc, char** argv) {
  CLI::App app("alloctrace says which code holds a process's memory.", "alloctrace");
  app.set_version_flag("--version", "alloctrace " ALLOCTRACE_VERSION);
  app.require_subcommand(0, 1);
  app.footer("`alloctrace COMMAND --help` has each command's flags and examples.");
  int status = kExitUsage;
  add_run(app, status);
  add_capture(app, status);
  add_report(app, status);
  add_symbolize(app, status);
  add_maps(app, status);
  add_status(app, status);
  app.add_subcommand("doctor", "Check that this machine can trace, and say how to mend it")
      ->callback([&status] { status = doctor_command(); });

  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& help) {
    return app.exit(help);
  } catch (const CLI::ParseError& error) {
    const auto given = app.get_subcommands();
    tell(fmt::format("{}; see `alloctrace {}--help`", printable(error.what()),
                     given.empty() ? "" : given[0]->get_name() + " "));
    return kExitUsage;
  }
  if (app.get_subcommands().empty()) std::cerr << app.help();
  return status;
}

}  // namespace
}  // namespace alloctrace::cli

int main(int argc, char** argv) {
  alloctrace::symbolizer::serve_if_worker(argc, argv);
  try {
    return alloctrace::cli::parse_and_run(argc, argv);
  } catch (const std::exception& error) {
    return alloctrace::cli::failure({alloctrace::ErrorKind::kSystem, error.what()});
  }
}
