#include "daemon/agent/pipeline.h"

#include <sys/resource.h>

#include <bit>

#include "base/units.h"
#include "daemon/kernel/checks.h"

namespace alloctrace::agent {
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
  Status ready = check_options(options).and_then(kernel::check_basics);
  if (!ready) return fail(ready.error());
  allow_many_descriptors();
  self.options = options;
  self.options.return_probes = options.return_probes && kernel::return_probes_are_safe();
  self.tables = std::make_unique<TableLoader>();

  const uint64_t ring_bytes = std::bit_ceil(options.buffer_bytes);
  ready = keep(kernel::Tracefs::open(), self.tracefs);
  if (ready) ready = keep(kernel::SideBand::open(), self.side_band);
  if (!ready) return fail(ready.error().kind, "{}; run `alloctrace doctor`", ready.error().message);
  ready = keep(kernel::Programs::load(ring_bytes), self.programs);
  if (ready) ready = keep(kernel::DeathWatch::load(self.programs->process_map_fd()), self.deaths);
  if (ready) ready = keep(Reader::start(*self.programs, *self.side_band, ring_bytes), self.reader);
  if (!ready) return fail(ready.error());

  self.prober =
      std::make_unique<Prober>(*self.programs, *self.tracefs, self.options,
                               [&self](model::ImageId image, Prober::Annotation change) {
                                 self.reader->post([&self, image, change = std::move(change)] {
                                   self.ingest_->model().annotate(image, change);
                                 });
                               });
  self.namer = std::make_unique<Namer>(self.options);
  self.ingest_ = std::make_unique<Ingest>(*self.programs, *self.tables, *self.prober);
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

Status Pipeline::enrol(ProcessCapture* capture) {
  if (captures.empty()) {
    const bool with_syscalls = options.mapping_source == MappingSource::kSyscalls;
    Status attached = keep(deaths->attach(), death_tracepoints_);
    if (attached) attached = keep(programs->attach_tracepoints(with_syscalls), tracepoints_);
    if (!attached) return attached;
    reader->set_idle(false);
  }
  captures.push_back(capture);
  return {};
}

void Pipeline::withdraw(ProcessCapture* capture) {
  std::erase(captures, capture);
  if (!captures.empty()) return;
  tracepoints_.clear();
  death_tracepoints_.clear();
  reader->set_idle(true);
}

}  // namespace alloctrace::agent
