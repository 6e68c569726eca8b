#include "base/units.h"
#include "cli/commands.h"
#include "cli/running_processes.h"
#include "cli/terminal.h"
#include "sources/shm/attach/injector.h"

namespace alloctrace::cli {
namespace {

// `change` returns the line to print. The others are tried after one has failed.
using Change = std::function<Result<std::string>(engine::Injector&, pid_t, const std::string&)>;

int change_each(const AttachArguments& arguments, const char* verb, const Change& change) {
  const auto pids = find_processes(arguments.selection);
  if (!pids) return failure(pids.error());
  const auto engine = shm::create_unprivileged_engine({}, "it is not needed");
  if (!engine) return failure(engine.error());
  int status = kExitOk;
  for (const pid_t pid : *pids) {
    const std::string process = describe_process(pid);
    const auto line = change(*(*engine)->injector(), pid, process);
    if (!line) tell(fmt::format("cannot {} {}: {}", verb, process, line.error().message));
    if (!line || print(*line + "\n") != kExitOk) status = kExitFailure;
  }
  return status;
}

}  // namespace

int attach_command(const AttachArguments& arguments) {
  const uint64_t bytes =
      arguments.sample_bytes != 0 ? arguments.sample_bytes : engine::kSamplerDefaultBytes;
  const int status = change_each(
      arguments, "attach to", [&](engine::Injector& injector, pid_t pid, const std::string& name) {
        return injector.attach_sampler(pid, static_cast<uint32_t>(bytes)).map([&](bool is_new) {
          return fmt::format("{} {}, sampling once per {}.", name,
                             is_new ? "now has the sampler" : "has the sampler already",
                             format_bytes(bytes));
        });
      });
  const auto daemon = api::DaemonClient::connect(api::find_daemon_socket(arguments.socket));
  if (status == kExitOk && daemon && !*daemon)
    tell("no daemon is running, so nothing collects the samples until one starts");
  return status;
}

int detach_command(const AttachArguments& arguments) {
  return change_each(arguments, "detach from",
                     [](engine::Injector& injector, pid_t pid, const std::string& name) {
                       return injector.detach_sampler(pid).map([&](bool had_one) {
                         return name + (had_one ? " is detached." : " was not attached.");
                       });
                     });
}

}  // namespace alloctrace::cli
