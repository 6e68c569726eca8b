#include "cli/command_tracer.h"

#include "base/text.h"
#include "base/units.h"
#include "cli/debuginfod_servers.h"
#include "cli/terminal.h"
#include "engine/pipeline.h"
#include "sources/ebpf/ebpf_source.h"
#include "sources/shm/process_watch.h"

namespace alloctrace::cli {
namespace {

using engine::HeapSourceChoice;

// As the sampler would take it.
uint64_t sampler_interval() {
  const char* text = std::getenv("ALLOCTRACE_SAMPLE_BYTES");
  const uint64_t bytes = parse_bytes(text != nullptr ? text : "").value_or(0);
  return bytes != 0 && bytes <= engine::kMaxSampleBytes ? bytes : engine::kSamplerDefaultBytes;
}

// The sampler's own probes serve `--sampler` best, and a user's pool needs probes.
bool prefers_probes(const RunArguments& arguments) {
  const engine::EngineOptions& options = arguments.engine;
  return options.heap_source == HeapSourceChoice::kProbes ||
         (options.heap_source == HeapSourceChoice::kAuto &&
          (arguments.sampler || !options.pools.empty()));
}

}  // namespace

Result<std::unique_ptr<CommandTracer>> CommandTracer::start(const RunArguments& arguments) {
  std::unique_ptr<CommandTracer> tracer(new CommandTracer(arguments));
  tracer->sample_bytes_ = arguments.sampler && arguments.sample_bytes == 0 ? sampler_interval()
                                                                           : arguments.sample_bytes;
  tracer->program_kind_ = kind_of_command(arguments.command.at(0).c_str(), std::getenv("PATH"));
  const bool takes_library = tracer->program_kind_ != PROGRAM_FOREIGN;

  engine::EngineOptions options = arguments.engine;
  options.checks_errors = arguments.errors == ErrorTool::kHooks;
  if (options.checks_errors) options.heap_source = HeapSourceChoice::kInProcess;
  choose_debuginfod_servers(options.debug_search, arguments.without_debuginfod);
  options.debug_search.wants_short_names = !arguments.suppression_files.empty();
  auto library = PreloadedLibrary::find();
  if (library) {
    tracer->library_ = std::move(*library);
  } else if (arguments.sampler || options.heap_source == HeapSourceChoice::kInProcess) {
    return fail(library.error());
  } else if (std::exchange(options.heap_source, HeapSourceChoice::kProbes) ==
             HeapSourceChoice::kAuto) {
    tell(library.error().message + "; using probes, which are slower");
  }
  auto socket = shm::RecorderSocket::listen();
  if (!socket) return fail(socket.error());
  options.recorder_library = printable(tracer->library_.path);
  options.recorder_preload = tracer->library_.preload_name;
  options.recorder_variable = socket->variable();
  options.scans_leaks = arguments.leaks;
  if (const Status opened = tracer->open_engine(options); !opened) return fail(opened.error());

  if (tracer->engine_->options().heap_source == HeapSourceChoice::kProbes) {
    if (arguments.sampler && takes_library)
      tracer->environment_ = tracer->library_.environment_for_sampler(arguments.sample_bytes);
    return tracer;
  }
  if (takes_library)
    tracer->environment_ = tracer->library_.environment_for_recorder(options.recorder_variable);
  auto recorders =
      shm::RecorderServer::start(std::move(*socket), *tracer->engine_, *tracer->tracker_,
                                 static_cast<uint32_t>(tracer->sample_bytes_));
  if (!recorders) return fail(recorders.error());
  tracer->recorders_ = std::move(*recorders);
  return tracer;
}

Status CommandTracer::open_engine(engine::EngineOptions options) {
  engine::EngineOptions with_bpf = options;
  if (prefers_probes(arguments_)) {
    with_bpf.heap_source = HeapSourceChoice::kProbes;
    with_bpf.recorder_library.clear();
  }
  auto engine = ebpf::create_engine(with_bpf);
  if (!engine) return open_unprivileged_engine(std::move(options), engine.error());
  engine_ = std::move(*engine);
  tracker_ = std::make_unique<shm::KernelProcessTracker>(engine_->source());
  return {};
}

Status CommandTracer::open_unprivileged_engine(engine::EngineOptions options,
                                               const Error& bpf_error) {
  if (library_.path.empty()) return fail(bpf_error);
  if (options.heap_source == HeapSourceChoice::kProbes)
    return fail(bpf_error.kind, "{}; or leave out --heap-source probes", bpf_error.message);
  if (!options.pools.empty())
    return fail(bpf_error.kind, "--pool needs probes, but {}", bpf_error.message);
  options.heap_source = HeapSourceChoice::kInProcess;
  options.bpf_problem = bpf_error.message;
  return shm::open_unprivileged_engine(options).map([this](shm::UnprivilegedEngine opened) {
    engine_ = std::move(opened.engine);
    tracker_ = std::move(opened.tracker);
  });
}

Result<std::unique_ptr<engine::Capture>> CommandTracer::begin_capture(pid_t pid) {
  auto capture = engine_->start({.pid = pid,
                                 .sample_bytes = sample_bytes_,
                                 .launches_command = true,
                                 .sampler_alone = arguments_.sampler && !recorders_,
                                 .supervised = arguments_.leaks});
  if (capture)
    tracker_->expect_program(pid, printable(base_name(arguments_.command[0])), program_kind_,
                             shm::ProcessTracker::Told::kBeforeExec);
  return capture;
}

std::vector<pid_t> CommandTracer::running_processes() const {
  std::vector<pid_t> pids;
  for (const traced_process& process : engine_->source().processes())
    pids.push_back(static_cast<pid_t>(process.pid));
  return pids;
}

bool CommandTracer::awaits_children() const {
  return !engine_->options().bpf_problem.empty() && recorders_->awaits_children();
}

void CommandTracer::list_missing_processes() {
  tracker_->list_silent_programs();
  if (!awaits_children()) return;
  engine_->pipeline().post([](engine::Ingest& ingest) {
    proto::Losses losses;
    losses.set_processes(1);
    ingest.model().record_losses(losses);
  });
}

}  // namespace alloctrace::cli
