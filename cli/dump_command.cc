#include "api/daemon_client.h"
#include "base/output_file.h"
#include "cli/commands.h"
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
  auto output = OutputFile::create(arguments.output.value_or(default_dump_name(arguments.pid)));
  if (!output) return failure(output.error());
  const auto file = api::DaemonClient::require(arguments.socket).and_then([&](const auto& daemon) {
    return daemon.dump(arguments.pid);
  });
  if (!file) return failure(file.error());
  const auto recording = proto::decode_recording(*file, "the daemon's answer");
  if (!recording) return failure(recording.error());

  const Status saved = save_with_summary(*recording, file, *output);
  return saved ? kExitOk : failure(saved.error());
}

}  // namespace alloctrace::cli
