#include "api/daemon_client.h"
#include "base/output_file.h"
#include "cli/commands.h"
#include "cli/running_processes.h"
#include "cli/terminal.h"
#include "os/process.h"
#include "proto/recording_file.h"

namespace alloctrace::cli {
namespace {

std::string default_dump_name(std::optional<pid_t> pid) {
  if (!pid) return default_output("all", 0);
  const auto status = os::read_status(*pid);
  return default_output(status ? status->name : "process", *pid);
}

}  // namespace

int dump_command(const DumpArguments& arguments) {
  const ProcessSelection& selection = arguments.selection;
  const auto daemon = api::DaemonClient::require(arguments.socket);
  if (!daemon) return failure(daemon.error());
  // The daemon has the better word on a single PID.
  Result<std::vector<pid_t>> pids = std::vector<pid_t>();
  if (selection.is_single()) pids->push_back(static_cast<pid_t>(selection.pid.value_or(0)));
  if (!selection.is_single() && !selection.is_empty()) pids = find_processes(selection, &*daemon);
  if (!pids) return failure(pids.error());
  const auto first = pids->empty() ? std::nullopt : std::optional(pids->front());
  auto output = OutputFile::create(arguments.output.value_or(default_dump_name(first)));
  if (!output) return failure(output.error());
  const auto file = pids->size() > 1 ? daemon->dump_these(*pids) : daemon->dump(first);
  if (!file) return failure(file.error());
  const auto recording = proto::decode_recording(*file, "the daemon's answer");
  if (!recording) return failure(recording.error());

  const Status saved = save_with_summary(*recording, file, *output);
  return saved ? kExitOk : failure(saved.error());
}

}  // namespace alloctrace::cli
