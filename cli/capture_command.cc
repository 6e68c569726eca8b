#include <algorithm>

#include "api/daemon_client.h"
#include "base/files.h"
#include "cli/capture_watch.h"
#include "cli/commands.h"
#include "cli/debuginfod_servers.h"
#include "cli/running_processes.h"
#include "cli/terminal.h"
#include "os/process.h"
#include "os/seccomp_filters.h"
#include "proto/recording_file.h"
#include "proto/stack_folding.h"
#include "sources/ebpf/ebpf_source.h"
#include "sources/shm/attach/injector.h"

namespace alloctrace::cli {
namespace {

using std::chrono::nanoseconds;
using std::chrono::steady_clock;
using Woke = CaptureWatch::Woke;

constexpr nanoseconds kProgressPeriod = std::chrono::milliseconds(200);
constexpr const char* kNamingLine = "Naming the frames...";

bool covers_an_allocator(const proto::Recording& recording) {
  return std::ranges::any_of(recording.processes(), [](const proto::Process& process) {
    // Go has no allocator to probe; its mappings are the answer.
    return std::ranges::any_of(process.allocators(), [](const proto::Allocator& allocator) {
      return allocator.covered() || allocator.kind() == proto::Allocator::KIND_GO;
    });
  });
}

int deliver(const proto::Recording& recording, const Result<std::string>& bytes, OutputFile& output,
            const CaptureWatch& watch) {
  watch.show("");
  if (const Status saved = save_with_summary(recording, bytes, output); !saved) {
    return failure(saved.error());
  }
  if (covers_an_allocator(recording)) return kExitOk;
  const bool has_allocator = std::ranges::any_of(
      recording.processes(), [](const auto& process) { return !process.allocators().empty(); });
  tell(has_allocator ? "no allocator is covered, and the warning above says why"
                     : "no supported allocator was found in the process, so the recording holds "
                       "only its mappings;"
                       " if it has one of its own, name it with --pool");
  return kExitNoAllocator;
}

// Without BPF there are still the hooks.
Result<std::unique_ptr<engine::Engine>> create_engine(const CaptureArguments& arguments, pid_t pid,
                                                      const CaptureWatch& watch) {
  engine::EngineOptions options = arguments.engine;
  choose_debuginfod_servers(options.debug_search, arguments.without_debuginfod,
                            [&watch] { watch.show(""); });
  options.first_target = pid;
  auto engine = ebpf::create_engine(options);
  if (engine) shm::add_injector(**engine);
  if (engine || arguments.heap_source == engine::HeapSourceChoice::kProbes) return engine;
  if (!options.pools.empty())
    return fail(engine.error().kind, "--pool needs probes, but {}", engine.error().message);
  return shm::create_unprivileged_engine(options, engine.error().message);
}

int capture_here(const CaptureArguments& arguments, const std::vector<pid_t>& pids,
                 OutputFile& output, CaptureWatch& watch) {
  const auto engine = create_engine(arguments, pids[0], watch);
  if (!engine) return failure(engine.error());
  const auto started = (*engine)->start(
      {.pid = pids[0],
       .sample_bytes = arguments.sample_bytes,
       .more_pids = {pids.begin() + 1, pids.end()},
       .follows_children = arguments.selection.children,
       .heap_source = arguments.heap_source,
       .max_slowdown = engine::slowdown_limit(arguments.max_slowdown, arguments.heap_source)});
  const std::string& bpf_problem = (*engine)->options().bpf_problem;
  if (!started && !bpf_problem.empty() && started.error().kind != ErrorKind::kNotFound &&
      arguments.heap_source == engine::HeapSourceChoice::kAuto) {
    return failure({started.error().kind, fmt::format("{}. Nor can probes be used: {}",
                                                      started.error().message, bpf_problem)});
  }
  if (!started) return failure(started.error());
  engine::Capture& capture = **started;
  const auto begun = steady_clock::now();
  watch.announce(capture.process_name(), pids, arguments.duration, false);

  auto ending = proto::Recording::ENDING_DURATION_ELAPSED;
  for (;;) {
    const nanoseconds left =
        arguments.duration.value_or(nanoseconds::max()) - (steady_clock::now() - begun);
    if (left <= nanoseconds::zero()) break;
    const Woke woke = watch.wait(std::min(left, kProgressPeriod), capture.target_fd());
    if (woke != Woke::kTime) {
      ending = woke == Woke::kSignal   ? proto::Recording::ENDING_STOPPED
               : capture.over_budget() ? proto::Recording::ENDING_OVER_BUDGET
                                       : proto::Recording::ENDING_TARGET_EXITED;
      break;
    }
    watch.show(capture.progress());
  }
  watch.show(kNamingLine);
  proto::Recording recording = capture.finish(ending);
  return deliver(recording, proto::encode_folding_if_needed(recording), output, watch);
}

Result<std::string> await_recording(const api::DaemonClient& daemon, proto::Capture capture,
                                    CaptureWatch& watch) {
  while (capture.state() == proto::Capture::STATE_RUNNING &&
         watch.wait(kProgressPeriod) == Woke::kTime) {
    auto now = daemon.get(capture.id());
    if (!now) return fail(now.error());
    capture = *now;
    const proto::Capture::Progress& seen = capture.progress();
    watch.show(engine::CaptureProgress{seen.elapsed_ns(), seen.allocations(), seen.live_bytes(),
                                       seen.mapped_bytes(), seen.lost_events(), seen.slowdown(),
                                       seen.has_begun_sampling()});
  }
  if (capture.lease_expired()) {
    watch.show("");
    tell("the daemon ended the capture early, because this command was not running");
  }
  watch.show(kNamingLine);
  return daemon.stop(capture.id()).and_then([&](const auto&) {
    return daemon.fetch_recording(capture.id());
  });
}

int capture_by_daemon(const api::DaemonClient& daemon, const proto::Capture& capture,
                      OutputFile& output, CaptureWatch& watch) {
  const auto bytes = await_recording(daemon, capture, watch);
  const auto recording = bytes.and_then(
      [](const std::string& file) { return proto::decode_recording(file, "the daemon's answer"); });
  if (!recording) {
    watch.show("");
    return failure(recording.error());
  }
  const int status = deliver(*recording, bytes, output, watch);
  if (status == kExitFailure) {
    tell(fmt::format("the daemon still has the recording, at /v1/captures/{}/recording",
                     capture.id()));
  } else {
    static_cast<void>(daemon.remove(capture.id()));
  }
  return status;
}

// The daemon takes several processes only from root. Its unit gives it a seccomp filter, and then
// it cannot check whether another's would let hooks in.
bool is_better_here(const CaptureArguments& arguments, const proto::DaemonStatus& daemon,
                    const std::vector<pid_t>& pids) {
  if (arguments.heap_source == engine::HeapSourceChoice::kProbes) return false;
  if (daemon.restricted()) return pids.size() > 1 || arguments.selection.children;
  return !arguments.socket && os::may_read_seccomp_filters() &&
         os::has_seccomp_filter(static_cast<pid_t>(daemon.pid())) &&
         std::ranges::any_of(pids, os::has_seccomp_filter);
}

// Defaults are left out, which a daemon of an earlier release would refuse.
api::RemoteCaptureOptions remote_options(const CaptureArguments& arguments,
                                         const std::vector<pid_t>& pids) {
  api::RemoteCaptureOptions options{pids[0], arguments.sample_bytes, arguments.duration};
  options.more_pids = {pids.begin() + 1, pids.end()};
  options.children = arguments.selection.children;
  if (arguments.heap_source != engine::HeapSourceChoice::kAuto)
    options.heap_source =
        arguments.heap_source == engine::HeapSourceChoice::kProbes ? "probes" : "in-process";
  if (arguments.max_slowdown)
    options.max_slowdown =
        arguments.max_slowdown == 0 ? "none" : std::to_string(*arguments.max_slowdown);
  return options;
}

}  // namespace

int capture_command(const CaptureArguments& arguments) {
  CaptureWatch watch;
  const api::DaemonSocket socket = api::find_daemon_socket(arguments.socket);
  const auto daemon = arguments.without_daemon ? std::optional<api::DaemonClient>()
                                               : api::DaemonClient::connect(socket);
  if (!daemon) return failure(daemon.error());
  const api::DaemonClient* client = *daemon ? &**daemon : nullptr;
  const auto pids = find_processes(arguments.selection, client);
  if (!pids) return failure(pids.error());
  if (client == nullptr && arguments.socket && !arguments.without_daemon)
    return failure(no_daemon_error(socket));
  const auto first = os::read_status(pids->front());
  // A moment in production cannot be had again, so a capture is always saved.
  auto output = OutputFile::create(
      arguments.output.value_or(default_output(first ? first->name : "", pids->front())));
  if (!output) return failure(output.error());
  if (client == nullptr) return capture_here(arguments, *pids, *output, watch);

  const auto status = client->status();
  if (!status) return failure(status.error());
  if (is_better_here(arguments, *status, *pids))
    return capture_here(arguments, *pids, *output, watch);
  const auto capture = client->start(remote_options(arguments, *pids));
  if (!capture) return failure(capture.error());
  watch.announce(capture->process_name(), *pids, arguments.duration, true);
  return capture_by_daemon(*client, *capture, *output, watch);
}

}  // namespace alloctrace::cli
