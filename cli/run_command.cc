#include <malloc.h>
#include <sys/wait.h>

#include <csignal>
#include <future>

#include "analysis/errors/record_errors.h"
#include "analysis/leaks/record_leaks.h"
#include "base/files.h"
#include "base/text.h"
#include "base/units.h"
#include "cli/recorded_command.h"
#include "cli/terminal.h"
#include "proto/stack_folding.h"
#include "report/errors/error_list.h"

namespace alloctrace::cli {
namespace {

// Empty if the flags go together.
std::string conflict_among(const RunArguments& arguments) {
  const engine::EngineOptions& engine = arguments.engine;
  const bool has_errors = arguments.errors != ErrorTool::kNone;
  if ((arguments.leaks || has_errors) && (arguments.sample_bytes != 0 || arguments.sampler)) {
    return fmt::format("{} needs every block, so it cannot be used with {}",
                       arguments.leaks ? "--leaks" : "--errors",
                       arguments.sampler ? "--sampler" : "--sample-bytes");
  }
  if (!arguments.leaks && !has_errors &&
      (arguments.error_exitcode || !arguments.suppression_files.empty())) {
    return fmt::format("{} requires --leaks or --errors",
                       arguments.error_exitcode ? "--error-exitcode" : "--suppressions");
  }
  if (has_errors && engine.heap_source == engine::HeapSourceChoice::kProbes)
    return "--errors works in the process, so it cannot be used with --heap-source probes";
  if (has_errors && arguments.command[0] == "memcheck")
    return "write --errors=memcheck, with the '='";
  if (engine.pools.empty()) return "";
  const std::string_view other = arguments.sampler ? "--sampler"
                                 : has_errors      ? "--errors"
                                 : engine.heap_source == engine::HeapSourceChoice::kInProcess
                                     ? "--heap-source in-process"
                                     : "";
  return other.empty()
             ? ""
             : fmt::format("--pool needs allocator probes, so it cannot be used with {}", other);
}

bool is_free_of_errors(const proto::Recording& recording) {
  const auto processes = report::select_processes(recording, {});
  if (!processes || !report::has_error_check(*processes)) return false;
  const report::ErrorList list(recording, *processes, {});
  return list.rows.empty() && !list.is_incomplete();
}

// Returns whether the check passed.
bool tell_verdict(const leaks::LeakTotals& totals) {
  constexpr size_t kFailuresShown = 5;
  for (size_t i = 0; i < std::min(totals.failures.size(), kFailuresShown); ++i) {
    tell("the leak check is incomplete: " + totals.failures[i]);
  }
  if (totals.failures.size() > kFailuresShown) {
    tell(fmt::format("and {} more like that", totals.failures.size() - kFailuresShown));
  }
  if (totals.lost_blocks != 0) {
    tell(fmt::format("{} lost in {} block{}", format_bytes(totals.lost_bytes),
                     format_count(totals.lost_blocks), totals.lost_blocks == 1 ? "" : "s"));
  }
  return totals.lost_blocks == 0 && totals.failures.empty();
}

}  // namespace

int run_command(const RunArguments& arguments) {
  if (const std::string conflict = conflict_among(arguments); !conflict.empty()) {
    tell(conflict);
    return kExitUsage;
  }
  const auto suppressions = leaks::read_suppressions(arguments.suppression_files);
  if (!suppressions) return failure(suppressions.error());
  const os::Inheritance inheritance = os::Inheritance::current();
  // `ulimit -v` is meant for the command, and each thread's own arena would reserve 64 MiB.
  if (rlimit space{}; getrlimit(RLIMIT_AS, &space) == 0 && space.rlim_cur != RLIM_INFINITY)
    mallopt(M_ARENA_MAX, 1);
  std::signal(SIGCHLD, SIG_DFL);  // or the command's status would be thrown away
  std::signal(SIGPIPE, SIG_IGN);
  std::optional<OutputFile> output;
  if (arguments.output) {
    auto created = OutputFile::create(*arguments.output);
    if (!created) return failure(created.error());
    output = std::move(*created);
  }
  const bool by_memcheck = arguments.errors == ErrorTool::kMemcheck;
  auto traced = by_memcheck ? record_under_memcheck(arguments, inheritance)
                            : record_with_tracer(arguments, inheritance);
  if (!traced) return failure(traced.error());
  const int command_status = WIFSIGNALED(traced->wait_status) ? 128 + WTERMSIG(traced->wait_status)
                                                              : WEXITSTATUS(traced->wait_status);
  if (traced->exec_error != 0) {
    failure(system_error(traced->exec_error, "cannot run " + printable(arguments.command[0])));
    return command_status;
  }

  // It is never destroyed: freeing its many parts would take as long as writing them.
  static proto::Recording& recording = *new proto::Recording();
  recording = std::move(traced->recording);
  leaks::LeakTotals totals;
  if (arguments.leaks && !by_memcheck)
    totals = leaks::record_leaks(std::move(traced->scans), *suppressions, recording);
  if (arguments.errors == ErrorTool::kHooks) errors::record_check_by_hooks(recording);
  if (arguments.errors != ErrorTool::kNone) errors::suppress_errors(*suppressions, recording);
  const auto summarize = [] {
    return report::render(recording, {.columns = columns_of(STDERR_FILENO)});
  };
  auto summary = std::async(std::launch::async, summarize);
  Result<std::string> bytes = output ? proto::encode_recording(recording) : std::string();
  std::string text = summary.get().value_or("");
  if (!bytes) {
    bytes = proto::encode_folding_if_needed(recording);
    text = summarize().value_or("");
  }
  const Status saved =
      !output ? Status()
              : bytes.and_then([&](const std::string& file) { return output->commit(file); });
  static_cast<void>(write_all(STDERR_FILENO, text, "the report"));
  const bool has_passed = tell_verdict(totals) &&
                          (arguments.errors == ErrorTool::kNone || is_free_of_errors(recording));
  const int status =
      has_passed ? command_status : arguments.error_exitcode.value_or(command_status);
  if (!saved) {
    failure(saved.error());
    return status != 0 ? status : kExitFailure;
  }
  if (output) tell(fmt::format("wrote {}; see more with `alloctrace report`", output->path()));
  return status;
}

}  // namespace alloctrace::cli
