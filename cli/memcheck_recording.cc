// `alloctrace run --errors=memcheck`.
#include <sys/wait.h>

#include <thread>

#include "abi/preload.h"
#include "analysis/errors/memcheck_run.h"
#include "base/clock.h"
#include "base/text.h"
#include "cli/command_signals.h"
#include "cli/recorded_command.h"
#include "engine/process_facts.h"

namespace alloctrace::cli {
namespace {

using namespace std::chrono_literals;

bool can_run(const std::string& command) {
  return kind_of_command(command.c_str(), std::getenv("PATH")) != PROGRAM_MISSING;
}

// Memcheck says nothing when it has no malloc to replace, and then finds no error in the heap.
void note_static_command(const RunArguments& arguments, proto::Recording& recording) {
  if (kind_of_command(arguments.command[0].c_str(), std::getenv("PATH")) != PROGRAM_STATIC) return;
  recording.mutable_processes(0)->mutable_error_check()->set_problem(
      "it is linked statically, so memcheck does not know its blocks");
}

}  // namespace

Result<RecordedCommand> record_under_memcheck(const RunArguments& arguments,
                                              const os::Inheritance& inheritance) {
  if (!can_run("valgrind")) {
    return fail(ErrorKind::kNotFound,
                "--errors=memcheck needs valgrind, which is not in PATH; install the package "
                "valgrind, or use --errors alone");
  }
  RecordedCommand recorded;
  if (!can_run(arguments.command[0])) {
    recorded.exec_error = ENOENT;
    recorded.wait_status = W_EXITCODE(127, 0);
    return recorded;
  }
  auto run = errors::MemcheckRun::prepare();
  if (!run) return fail(run.error());
  errors::MemcheckRun& memcheck = **run;
  auto launch =
      os::Launch::prepare(memcheck.command_line(arguments.command, arguments.leaks), inheritance);
  if (!launch) return fail(launch.error());

  proto::Recording& recording = recorded.recording;
  engine::describe_tracer({.bpf_problem = "memcheck ran the command"}, recording);
  recording.set_format_version(proto::kFormatVersion);
  recording.set_origin(proto::Recording::ORIGIN_RUN);
  recording.set_start_unix_ns(unix_ns());
  forward_signals_to(launch->pid(), inheritance);
  launch->go();
  {
    const std::jthread watcher([&](const std::stop_token& stop) {
      while (!stop.stop_requested()) memcheck.watch(20ms);
    });
    recorded.wait_status = launch->await_exit();
  }
  note_command_ended();
  for (int round = 0; round == 0 || (!memcheck.running_processes().empty() &&
                                     arguments.waits_for_descendants && !is_asked_to_stop());
       ++round) {
    if (round == 50) announce_wait(memcheck.running_processes());
    memcheck.watch(20ms);
  }
  const bool is_stopped = !memcheck.running_processes().empty() && arguments.waits_for_descendants;
  recording.set_ending(is_stopped ? proto::Recording::ENDING_STOPPED
                                  : proto::Recording::ENDING_TARGET_EXITED);
  memcheck.read_into(recording);
  if (recording.processes().empty()) {
    return fail(ErrorKind::kSystem, "valgrind could not run {}", printable(arguments.command[0]));
  }
  note_static_command(arguments, recording);
  set_fate_of_command(launch->pid(), recorded.wait_status, recording);
  return recorded;
}

}  // namespace alloctrace::cli
