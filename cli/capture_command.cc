#include <algorithm>

#include "api/daemon_client.h"
#include "base/files.h"
#include "cli/capture_watch.h"
#include "cli/commands.h"
#include "cli/terminal.h"
#include "os/process.h"
#include "proto/recording_file.h"
#include "proto/stack_folding.h"
#include "sources/ebpf/ebpf_source.h"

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
  tell(
      "no supported allocator was found in the process, so the recording holds only its mappings;"
      " if it has one of its own, name it with --pool");
  return kExitNoAllocator;
}

int capture_here(const CaptureArguments& arguments, OutputFile& output, const CaptureWatch& watch) {
  engine::EngineOptions options = arguments.engine;
  options.first_target = arguments.pid;
  const auto engine = ebpf::create_engine(options);
  if (!engine) return failure(engine.error());
  const auto started = (*engine)->start({arguments.pid, arguments.sample_bytes});
  if (!started) return failure(started.error());
  engine::Capture& capture = **started;
  const auto begun = steady_clock::now();
  watch.announce(capture.process_name(), arguments.pid, arguments.duration, false);

  auto ending = proto::Recording::ENDING_DURATION_ELAPSED;
  for (;;) {
    const nanoseconds left =
        arguments.duration.value_or(nanoseconds::max()) - (steady_clock::now() - begun);
    if (left <= nanoseconds::zero()) break;
    const Woke woke = watch.wait(std::min(left, kProgressPeriod), capture.target_fd());
    if (woke != Woke::kTime) {
      ending = woke == Woke::kSignal ? proto::Recording::ENDING_STOPPED
                                     : proto::Recording::ENDING_TARGET_EXITED;
      break;
    }
    if (watch.shows_progress()) watch.show(capture.progress());
  }
  watch.show(kNamingLine);
  proto::Recording recording = capture.finish(ending);
  return deliver(recording, proto::encode_folding_if_needed(recording), output, watch);
}

Result<std::string> await_recording(const api::DaemonClient& daemon, proto::Capture capture,
                                    const CaptureWatch& watch) {
  while (capture.state() == proto::Capture::STATE_RUNNING &&
         watch.wait(kProgressPeriod) == Woke::kTime) {
    auto now = daemon.get(capture.id());
    if (!now) return fail(now.error());
    capture = *now;
    const proto::Capture::Progress& seen = capture.progress();
    watch.show(engine::CaptureProgress{seen.elapsed_ns(), seen.allocations(), seen.live_bytes(),
                                       seen.mapped_bytes(), seen.lost_events()});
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
                      OutputFile& output, const CaptureWatch& watch) {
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

}  // namespace

int capture_command(const CaptureArguments& arguments) {
  const CaptureWatch watch;
  if (const auto target = os::open_process(arguments.pid); !target) {
    return failure(target.error());
  }
  const auto status = os::read_status(arguments.pid);
  // A moment in production cannot be had again, so a capture is always saved.
  auto output = OutputFile::create(
      arguments.output.value_or(default_output(status ? status->name : "", arguments.pid)));
  if (!output) return failure(output.error());
  if (arguments.without_daemon) return capture_here(arguments, *output, watch);

  const api::DaemonSocket socket = api::find_daemon_socket(arguments.socket);
  const auto daemon = api::DaemonClient::connect(socket);
  if (!daemon) return failure(daemon.error());
  if (!*daemon) {
    return arguments.socket ? failure(no_daemon_error(socket))
                            : capture_here(arguments, *output, watch);
  }
  const auto capture =
      (*daemon)->start({arguments.pid, arguments.sample_bytes, arguments.duration});
  if (!capture) return failure(capture.error());
  watch.announce(capture->process_name(), arguments.pid, arguments.duration, true);
  return capture_by_daemon(**daemon, *capture, *output, watch);
}

}  // namespace alloctrace::cli
