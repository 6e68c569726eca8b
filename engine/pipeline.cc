#include "engine/pipeline.h"

#include <sys/resource.h>

#include <bit>

#include "base/units.h"
#include "sources/ebpf/checks.h"
#include "sources/ebpf/preemption.h"

namespace alloctrace::engine {
namespace {

Status check_options(const EngineOptions& options) {
  if (options.buffer_bytes < kMinBufferBytes || options.buffer_bytes > kMaxBufferBytes) {
    return fail(ErrorKind::kInvalid, "the buffer must be between {} and {}",
                format_bytes(kMinBufferBytes), format_bytes(kMaxBufferBytes));
  }
  if (options.pools.size() > kMaxPools) {
    return fail(ErrorKind::kLimit, "at most {} pools can be traced", kMaxPools);
  }
  return {};
}

// A target takes a perf event for each thread and CPU.
void allow_many_descriptors() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

template <class T>
Status keep(Result<T> made, T& place) {
  return std::move(made).map([&](T part) { place = std::move(part); });
}

}  // namespace

Result<std::unique_ptr<Pipeline>> Pipeline::create(const EngineOptions& options) {
  auto pipeline = std::make_unique<Pipeline>();
  Pipeline& self = *pipeline;
  Status ready = check_options(options).and_then(ebpf::check_basics);
  if (!ready) return fail(ready.error());
  allow_many_descriptors();
  self.options = options;
  self.options.return_probes = options.return_probes && ebpf::return_probes_are_safe();
  self.tables = std::make_unique<UnwindTableLoader>();
  if (options.first_target != 0)
    self.tables->parse_ahead(options.first_target, allocator_symbols(options));

  const uint64_t ring_bytes = std::bit_ceil(options.buffer_bytes);
  ready = keep(ebpf::Tracefs::open(), self.tracefs);
  if (ready) ready = keep(ebpf::PerfRings::open(), self.side_band);
  if (!ready) return fail(ready.error().kind, "{}; run `alloctrace doctor`", ready.error().message);
  ready = self.load_programs(ring_bytes);
  if (ready) {
    self.page_faults = std::make_unique<ebpf::PageFaultHook>(self.programs->fault_program_fd());
    ready = keep(ebpf::BpfDeathWatch::load(self.programs->process_map_fd(), options.always_on),
                 self.deaths);
  }
  if (ready)
    ready = keep(Reader::start(*self.programs, *self.side_band, *self.page_faults, ring_bytes),
                 self.reader);
  if (!ready) return fail(ready.error());

  self.wishes = std::make_unique<TraceConfigMerger>(*self.programs);
  self.probes = std::make_unique<ProbeCatalog>(*self.programs, *self.tracefs, self.options);
  const bool by_wrappers = options.mapping_source == MappingSource::kLibc;
  self.prober = std::make_unique<ProbeManager>(
      *self.programs, *self.probes,
      by_wrappers && !options.always_on ? ProbeKinds::kBoth : ProbeKinds::kHeap,
      [&self](model::ImageId image, ProbeManager::Annotation change) {
        self.tell([image, change = std::move(change)](Ingest& ingest) {
          ingest.model().annotate(image, change);
        });
      });
  if (by_wrappers && options.always_on) {
    self.wrapper_prober = std::make_unique<ProbeManager>(*self.programs, *self.probes,
                                                         ProbeKinds::kWrappers, nullptr);
  }
  self.namer = std::make_unique<Symbolizer>(self.options);
  self.ingest_ = std::make_unique<Ingest>(
      *self.programs, *self.tables, *self.prober, self.wrapper_prober.get(),
      PrivilegedExecs(*self.programs, *self.side_band, *self.reader));
  self.ingest_thread_ = start_quiet_thread("ingest", [&self] {
    while (auto batch = self.reader->take()) self.ingest_->apply(*batch);
  });
  return pipeline;
}

Pipeline::~Pipeline() {
  if (reader) reader->stop();
  if (ingest_thread_.joinable()) ingest_thread_.join();
}

void Pipeline::settle() {
  ask([](Ingest&) {});
  prober->await_idle();
}

// The hooks on functions cost other system calls nothing, but take longer to load and to attach
// than a short capture can spare. Only trying them tells whether the kernel allows them.
Status Pipeline::load_programs(uint64_t ring_bytes) {
  using ebpf::MappingHook;
  const bool by_wrappers = options.mapping_source == MappingSource::kLibc;
  if (options.always_on && !by_wrappers &&
      !ebpf::only_tracepoints_are_lossless(ebpf::KernelBuild::of_this_machine())) {
    auto cheapest = ebpf::Programs::load(ring_bytes, MappingHook::kFunctions);
    if (cheapest && (*cheapest)->attach_hooks()) return keep(std::move(cheapest), programs);
  }
  const MappingHook hook = by_wrappers ? MappingHook::kNone : MappingHook::kTracepoints;
  return keep(ebpf::Programs::load(ring_bytes, hook, options.probes_by_link), programs);
}

void Pipeline::tell(std::function<void(Ingest&)> task) {
  reader->post([this, task = std::move(task)] { task(*ingest_); });
}

std::vector<model::CodeRef> Pipeline::code_of(uint32_t pid) {
  return ask([pid](Ingest& ingest) { return ingest.model().spaces().of(pid).code(); });
}

void Pipeline::set_pace() {
  reader->set_pace(captures_ != 0 ? Reader::Pace::kForeground
                   : agents_ != 0 ? Reader::Pace::kBackground
                                  : Reader::Pace::kIdle);
}

Status Pipeline::hold_hooks(Holder holder) {
  const std::lock_guard lock(hooks_mutex_);
  if (captures_ + agents_ == 0) {
    // A tracepoint runs its programs in this order, and ours forgets a process at its exit.
    Status attached = keep(deaths->attach(), death_hooks_);
    if (attached) attached = keep(programs->attach_hooks(), hooks_);
    if (attached) attached = page_faults->attach();
    if (!attached) return attached;
  }
  ++(holder == Holder::kAgent ? agents_ : captures_);
  set_pace();
  return {};
}

void Pipeline::release_hooks(Holder holder) {
  const std::lock_guard lock(hooks_mutex_);
  --(holder == Holder::kAgent ? agents_ : captures_);
  if (captures_ + agents_ == 0) {
    page_faults->detach();
    hooks_.clear();
    death_hooks_.clear();
  }
  set_pace();
}

}  // namespace alloctrace::engine
