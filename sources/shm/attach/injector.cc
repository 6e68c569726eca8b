#include "sources/shm/attach/injector.h"

#include "base/units.h"
#include "engine/pipeline.h"
#include "engine/process_facts.h"
#include "sources/shm/attach/injected_session.h"
#include "sources/shm/process_watch.h"

namespace alloctrace::shm {
namespace {

using engine::InjectedCopy;
using engine::InjectedRecorder;
using Breakpoints = HookTarget::Breakpoints;

// Several times what is injected, so that it cannot be what brings a process to its limit.
constexpr uint64_t kLeastHeadroomBytes = uint64_t{128} << 20;

Status check_headroom(pid_t pid) {
  const proto::Refusal::Circumstances now = engine::read_memory_limits(static_cast<uint32_t>(pid));
  if (now.address_space_limit() >= now.address_space_bytes() + kLeastHeadroomBytes &&
      now.data_limit() >= now.data_bytes() + kLeastHeadroomBytes) {
    return {};
  }
  return fail(ErrorKind::kUnsupported, "it is within {} of its limit on address space or data",
              format_bytes(kLeastHeadroomBytes));
}

bool has_jumps(const std::vector<InjectedCopy>& copies) {
  return std::ranges::any_of(copies, [](auto& copy) { return copy.header.jump_count != 0; });
}

class PtraceInjector final : public engine::Injector {
 public:
  PtraceInjector(engine::Engine& engine, std::unique_ptr<ProcessTracker> tracker)
      : engine_(engine), tracker_(std::move(tracker)) {}

  Result<std::unique_ptr<InjectedRecorder>> record(pid_t pid, uint32_t interval,
                                                   WhereProbed where_probed) override;
  void note_process(pid_t pid) override { tracker_->image_after_fork(pid, 0); }
  void note_exec(pid_t pid) override { tracker_->image_after_exec(pid); }
  Result<bool> attach_sampler(pid_t pid, uint32_t interval) override;
  Result<bool> detach_sampler(pid_t pid) override;

 private:
  using Finish = std::function<Status(HookInstaller&, os::StoppedProcess&)>;

  Status install(const HookTarget& target, bool for_recorder, const Finish& finish);
  void displace_probes(pid_t pid);
  Result<std::shared_ptr<RecorderServer>> share_server();

  engine::Engine& engine_;
  const std::unique_ptr<ProcessTracker> tracker_;
  std::mutex sessions_mutex_;
  std::map<pid_t, std::weak_ptr<InjectedSession>> sessions_;
  std::mutex server_mutex_;
  std::unique_ptr<RecorderServer> server_;  // while it has users
  size_t server_users_ = 0;
};

// BPF cannot pause a thread of this process, as it does for another tracer's probes.
void PtraceInjector::displace_probes(pid_t pid) {
  const hold_request request{.reason = HOLD_INJECTOR, .pid = static_cast<uint32_t>(pid)};
  engine_.probes().step_aside(request);
  engine_.settle();
  engine_.probes().protect(request, true);
}

// What a failure leaves behind is taken out again.
Status PtraceInjector::install(const HookTarget& target, bool for_recorder, const Finish& finish) {
  std::optional<HookInstaller> installer;
  const auto look = [&]() -> Status {
    const std::vector<InjectedCopy>& copies = installer.emplace(target).copies();
    const auto is_recorded = [&](const InjectedCopy& copy) {
      return engine::is_being_recorded(copy, target.memory);
    };
    if (for_recorder && std::ranges::any_of(copies, is_recorded)) {
      return fail(ErrorKind::kInvalid,
                  "another alloctrace is capturing it; captures can overlap through the daemon");
    }
    if (has_jumps(copies)) return {};
    displace_probes(target.pid);
    if (target.find_breakpoints() == Breakpoints::kNone) return {};
    return fail(ErrorKind::kUnsupported, "another tool has breakpoints in its allocator");
  };
  // That takes a while, so it is not left until a thread is stopped.
  if (engine_.probes().has_allocator_probes(static_cast<uint32_t>(target.pid)))
    displace_probes(target.pid);
  if (engine::find_injected_copies(target.pid).empty()) {
    if (Status room = check_headroom(target.pid); !room) return room;
  }
  const auto make_calls = [&](os::StoppedProcess& process) {
    const Status prepared = installer->prepare(process);
    return prepared && for_recorder ? installer->map_region(process) : prepared;
  };
  const auto while_stopped = [&](os::StoppedProcess& process) {
    return installer->put_in_jumps(process).and_then([&] { return finish(*installer, process); });
  };
  Status installed = os::StoppedProcess::run(target.pid, target.memory, target.spare_code,
                                             {look, make_calls, while_stopped});
  if (!installed) static_cast<void>(remove_unused_hooks(target.pid));
  return installed;
}

Result<std::shared_ptr<RecorderServer>> PtraceInjector::share_server() {
  const std::lock_guard lock(server_mutex_);
  if (!server_) {
    auto started = RecorderServer::start(std::nullopt, engine_, *tracker_, 0);
    if (!started) return fail(started.error());
    server_ = std::move(*started);
  }
  ++server_users_;
  return std::shared_ptr<RecorderServer>(server_.get(), [this](RecorderServer*) {
    const std::lock_guard last_lock(server_mutex_);
    if (--server_users_ == 0) server_.reset();
  });
}

Result<std::unique_ptr<InjectedRecorder>> PtraceInjector::record(pid_t pid, uint32_t interval,
                                                                 WhereProbed where_probed) {
  const std::lock_guard lock(sessions_mutex_);
  std::erase_if(sessions_, [](const auto& entry) { return entry.second.expired(); });
  if (auto session = sessions_[pid].lock();
      session && session->state() == InjectedRecorder::State::kRecording) {
    return InjectedSession::share(std::move(session));
  }
  auto target = HookTarget::examine(engine_, pid);
  if (!target) return fail(target.error());
  if (where_probed == WhereProbed::kDecline &&
      (engine_.probes().has_allocator_probes(static_cast<uint32_t>(pid)) ||
       target->find_breakpoints() == Breakpoints::kAll)) {
    return fail(ErrorKind::kUnsupported,
                "it has probes already, whose figures hooks would put an end to");
  }
  // A thread would have to wait for a table that is not ready.
  for (const engine::ModuleRef& module : target->code) engine_.tables().request(module);
  for (const engine::ModuleRef& module : target->code) engine_.tables().await(module);
  auto server = share_server();
  if (!server) return fail(server.error());

  HookInstaller::Recorder recorder;
  const Status installed = install(*target, true, [&](auto& installer, auto& process) {
    return installer.set_up_recorder(process, interval).map([&](HookInstaller::Recorder made) {
      recorder = std::move(made);
    });
  });
  if (!installed) return fail(installed.error());
  const auto session = std::make_shared<InjectedSession>(
      engine_, std::move(*server), std::move(*target), std::move(recorder), interval);
  sessions_[pid] = session;
  return InjectedSession::share(session);
}

Result<bool> PtraceInjector::attach_sampler(pid_t pid, uint32_t interval) {
  bool has_changed = false;
  return HookTarget::examine(engine_, pid)
      .and_then([&](const HookTarget& target) {
        return install(target, false, [&](HookInstaller& installer, os::StoppedProcess&) {
          return installer.start_sampler(interval).map([&](bool is) { has_changed = is; });
        });
      })
      .map([&] { return has_changed; });
}

// The sampler is inert as soon as its interval is 0, even if its jumps cannot come out.
Result<bool> PtraceInjector::detach_sampler(pid_t pid) {
  const auto memory = os::ProcessMemory::open(pid);
  if (!memory) return fail(memory.error());
  bool was_on = false;
  for (const InjectedCopy& copy : engine::find_injected_copies(pid)) {
    was_on = was_on || copy.has_sampler();
    memory->write_value(copy.header_address + offsetof(injected_header, sampler_bytes),
                        uint32_t{0});
  }
  const auto removed = remove_unused_hooks(pid);
  if (removed) return was_on || *removed;
  return fail(removed.error().kind, "its sampler is off, but the hooks stay in because {}",
              removed.error().message);
}

}  // namespace

void add_injector(engine::Engine& engine) {
  engine.set_injector(std::make_unique<PtraceInjector>(
      engine, std::make_unique<KernelProcessTracker>(engine.source())));
}

Result<std::unique_ptr<engine::Engine>> create_unprivileged_engine(engine::EngineOptions options,
                                                                   std::string bpf_problem) {
  options.bpf_problem = std::move(bpf_problem);
  return open_unprivileged_engine(options).map([](UnprivilegedEngine opened) {
    opened.engine->set_injector(
        std::make_unique<PtraceInjector>(*opened.engine, std::move(opened.tracker)));
    return std::move(opened.engine);
  });
}

}  // namespace alloctrace::shm
