#include "sources/ebpf/ebpf_source.h"

#include <poll.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <map>
#include <mutex>

#include "base/task_thread.h"
#include "os/self.h"
#include "sources/ebpf/bpf_death_watch.h"
#include "sources/ebpf/checks.h"
#include "sources/ebpf/hold_server.h"
#include "sources/ebpf/preemption.h"
#include "sources/ebpf/reader.h"
#include "sources/ebpf/uprobe_set.h"

namespace alloctrace::ebpf {
namespace {

using engine::Pace;
using engine::Subscription;

template <class T>
Status keep(Result<T> made, T& place) {
  return std::move(made).map([&](T part) { place = std::move(part); });
}

// The hooks on functions cost other system calls nothing, but take longer to load and to attach
// than a short capture can spare. Only trying them tells whether the kernel allows them.
Result<std::unique_ptr<Programs>> load_programs(const engine::EngineOptions& options,
                                                uint64_t ring_bytes) {
  const bool by_wrappers = options.mapping_source == engine::MappingSource::kLibc;
  if (options.always_on && !by_wrappers &&
      !only_tracepoints_are_lossless(KernelBuild::of_this_machine())) {
    auto cheapest = Programs::load(ring_bytes, MappingHook::kFunctions, true);
    if (cheapest && (*cheapest)->attach_hooks()) return cheapest;
  }
  return Programs::load(ring_bytes, by_wrappers ? MappingHook::kNone : MappingHook::kTracepoints,
                        options.always_on);
}

class EbpfSource final : public engine::EventSource {
 public:
  Status open(const engine::EngineOptions& options) {
    const uint64_t ring_bytes = std::bit_ceil(options.buffer_bytes);
    Status ready = keep(Tracefs::open(), tracefs_);
    if (ready) ready = keep(PerfRings::open(), perf_rings_);
    if (!ready)
      return fail(ready.error().kind, "{}; run `alloctrace doctor`", ready.error().message);
    ready = keep(load_programs(options, ring_bytes), programs_);
    if (ready)
      ready = keep(BpfDeathWatch::load(programs_->process_map_fd(), options.always_on), deaths_);
    if (!ready) return ready;
    page_faults_ = std::make_unique<PageFaultHook>(programs_->fault_program_fd());
    return keep(Reader::start(*programs_, *perf_rings_, *page_faults_, ring_bytes), reader_);
  }

  Status set_pace(Pace pace) override {
    const std::lock_guard lock(mutex_);
    Status attached;
    if (pace != Pace::kIdle && hooks_.empty()) {
      // A tracepoint runs its programs in this order, and ours forgets a process at its exit.
      attached = keep(deaths_->attach(), death_hooks_);
      if (attached) attached = keep(programs_->attach_hooks(), hooks_);
      if (attached) attached = page_faults_->attach();
    }
    if (pace == Pace::kIdle || !attached) {
      page_faults_->detach();
      hooks_.clear();
      death_hooks_.clear();
    }
    if (attached) reader_->set_pace(pace);
    return attached;
  }

  std::optional<engine::Batch> take() override { return reader_->take(); }
  void post(std::function<void()> command) override { reader_->post(std::move(command)); }
  void fence() override { reader_->fence(); }
  void stop() override { reader_->stop(); }

  // The rings are on before the scan, so that no mapping falls between the two.
  Result<Subscription> follow(pid_t pid, InheritMode inherit) override {
    Subscription subscription;
    if (pid == kWholeHost) reader_->keep_to_scanned_processes();
    if (!perf_rings_->watches_host()) {
      const auto ticket =
          pid == kWholeHost ? perf_rings_->watch_host() : perf_rings_->watch(pid, inherit);
      if (!ticket) return fail(ticket.error());
      subscription = {this, [this, ticket = *ticket](void*) { perf_rings_->unwatch(ticket); }};
    }
    if (pid != kWholeHost) reader_->scan(static_cast<uint32_t>(pid));
    return subscription;
  }

  Result<uint32_t> watch(const watch_request& request) override {
    return programs_->watch(request);
  }
  void unwatch(pid_t pid) override {
    programs_->unwatch(pid);
    reader_->forget(static_cast<uint32_t>(pid));
  }
  std::optional<traced_process> find_process(pid_t pid) const override {
    return programs_->find_process(pid);
  }
  std::vector<traced_process> processes() const override { return programs_->processes(); }
  engine::DeathWatch& deaths() override { return *deaths_; }
  engine::ModuleCache& modules() override { return reader_->modules(); }

  Result<std::unique_ptr<engine::ProbeSet>> define_probes(
      const engine::MappedModule& module, std::span<const engine::Probe> probes) override {
    return add_span(module.identity, probes).and_then([&](Subscription span) {
      return UprobeSet::create(*programs_, *tracefs_, module.file.open().get(), probes,
                               std::move(span));
    });
  }

  Result<Subscription> on_alarm(std::function<void(const event_header&)> handler) override {
    const int fd = programs_->alarm_ring_fd();
    auto ring = EventRing::open(fd, ALARM_RING_BYTES);
    if (!ring) return fail(ring.error());
    const auto stop = std::make_shared<UniqueFd>(eventfd(0, EFD_CLOEXEC));
    if (!*stop) return fail_errno("cannot wait for the kernel's alarms");
    const auto alarms = std::make_shared<EventRing>(std::move(*ring));
    const auto thread = std::make_shared<std::thread>(start_quiet_thread("alarms", [=] {
      std::array<pollfd, 2> fds{{{stop->get(), POLLIN, 0}, {fd, POLLIN, 0}}};
      while (poll(fds.data(), fds.size(), -1) < 0 || fds[0].revents == 0) {
        engine::EventRecords records = alarms->drain(ALARM_RING_BYTES).events;
        while (const event_header* alarm = records.next()) handler(*alarm);
      }
    }));
    return Subscription(this, [stop, thread](void*) {
      eventfd_write(stop->get(), 1);
      thread->join();
    });
  }

  Result<Subscription> on_hold(engine::HoldHandler handler) override {
    auto server = HoldServer::start(*programs_, std::move(handler));
    if (!server) return fail(server.error());
    holds_are_reliable_ = (*server)->is_reliable();
    return Subscription(std::move(*server));
  }

  void mark_process(pid_t pid, uint32_t probe_marks) override {
    programs_->mark_process(pid, probe_marks);
  }
  void describe_runtimes(uint32_t image, const runtime_layouts& layouts) override {
    programs_->describe_runtimes(image, layouts);
  }
  void forget_runtimes(uint32_t image) override { programs_->forget_runtimes(image); }
  void describe_code(const code_memory& memory, const text_copy& copy) override {
    programs_->describe_code(memory, copy);
  }
  void mark_prepared(const file_key& file, uint32_t for_whom) override {
    programs_->mark_prepared(file, for_whom);
  }

  engine::SourceActivity activity() const override {
    return {reader_->bytes_passed(), programs_->budgeted_hits(), programs_->lost_events(),
            reader_->files_opened()};
  }
  engine::SourceLosses losses() const override {
    return {programs_->lost_processes(), programs_->skipped_syscalls()};
  }
  engine::SourceDescription describe() const override {
    const MappingHook hook = programs_->mapping_hook();
    return {hook == MappingHook::kFunctions     ? "fexit"
            : hook == MappingHook::kTracepoints ? "tracepoints"
                                                : "libc",
            programs_->memory_bytes(), holds_are_reliable_};
  }

 private:
  struct ProbedFile {
    size_t sets = 0;
    probed_span span{~uint64_t{0}, 0};
  };

  // Tells BPF where the file's breakpoints are. A file can have several sets at once.
  Result<Subscription> add_span(const file_key& identity, std::span<const engine::Probe> probes) {
    const file_key key = portable_file_key(identity.inode, identity.bytes, 0);
    Subscription subscription(this, [this, key](void*) {
      const std::lock_guard lock(spans_mutex_);
      if (--probed_files_[{key.inode, key.bytes}].sets != 0) return;
      probed_files_.erase({key.inode, key.bytes});
      static_cast<void>(programs_->set_probed_span(key, std::nullopt));
    });
    const std::lock_guard lock(spans_mutex_);
    ProbedFile& file = probed_files_[{key.inode, key.bytes}];
    ++file.sets;
    for (const engine::Probe& probe : probes) {
      file.span.first = std::min<uint64_t>(file.span.first, probe.offset.value);
      file.span.last = std::max<uint64_t>(file.span.last, probe.offset.value);
    }
    return programs_->set_probed_span(key, file.span).map([&] { return subscription; });
  }

  std::unique_ptr<Programs> programs_;
  std::unique_ptr<BpfDeathWatch> deaths_;
  std::unique_ptr<Tracefs> tracefs_;
  std::unique_ptr<PerfRings> perf_rings_;
  std::unique_ptr<PageFaultHook> page_faults_;
  std::unique_ptr<Reader> reader_;
  bool holds_are_reliable_ = false;
  std::mutex mutex_;
  std::vector<UniqueFd> death_hooks_;
  std::vector<UniqueFd> hooks_;
  std::mutex spans_mutex_;
  std::map<std::pair<uint64_t, uint64_t>, ProbedFile> probed_files_;
};

}  // namespace

Result<std::unique_ptr<engine::Engine>> create_engine(engine::EngineOptions options) {
  if (const Status ready = check_basics(); !ready) return fail(ready.error());
  options.return_probes = options.return_probes && return_probes_are_safe();
  options.shadow_stacks = os::has_shadow_stacks();
  return engine::Engine::create(options, [&]() -> Result<std::unique_ptr<engine::EventSource>> {
    auto source = std::make_unique<EbpfSource>();
    if (const Status opened = source->open(options); !opened) return fail(opened.error());
    return source;
  });
}

}  // namespace alloctrace::ebpf
