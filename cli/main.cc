#include <iostream>

#include "base/manual_page.h"
#include "cli/flags/completion_flags.h"
#include "cli/flags/daemon_flags.h"
#include "cli/flags/process_flags.h"
#include "cli/flags/report_flags.h"
#include "cli/flags/run_flags.h"
#include "engine/probes/probe_cost_calibrator.h"
#include "symbolizer/worker.h"

namespace alloctrace::cli {
namespace {

int parse_and_run(int argc, char** argv) {
  CLI::App app("alloctrace says which code holds a process's memory.", "alloctrace");
  app.set_version_flag("--version", "alloctrace " ALLOCTRACE_VERSION);
  app.require_subcommand(0, 1);
  app.footer("`alloctrace COMMAND --help` has each command's flags and examples.");
  int status = kExitUsage;
  add_run(app, status);
  add_capture(app, status);
  add_attach(app, status);
  add_detach(app, status);
  add_report(app, status);
  add_check(app, status);
  add_symbolize(app, status);
  add_maps(app, status);
  add_status(app, status);
  add_ps(app, status);
  add_top(app, status);
  add_dump(app, status);
  add_dumps(app, status);
  app.add_subcommand("doctor", "Check that this machine can trace, and say how to fix it")
      ->footer("Examples:\n  sudo alloctrace doctor")
      ->callback([&status] { status = doctor_command(); });
  add_completion(app, status);
  add_manual_flag(app, 1, "say which code holds a process's memory");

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
  alloctrace::engine::serve_if_calibrator(argc, argv);
  try {
    return alloctrace::cli::parse_and_run(argc, argv);
  } catch (const std::exception& error) {
    return alloctrace::cli::failure({alloctrace::ErrorKind::kSystem, error.what()});
  }
}
