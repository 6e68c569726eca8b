#include "daemon/dumps/dumper.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "base/clock.h"
#include "base/resident_code.h"
#include "base/task_thread.h"
#include "base/text.h"
#include "engine/deaths/death_context.h"
#include "os/containers/containers.h"
#include "os/host_memory.h"
#include "proto/recording_file.h"
#include "report/postmortem/postmortem.h"

namespace alloctrace::daemon {
namespace {

constexpr uint64_t kPrunePeriodNs = uint64_t{60} * 1'000'000'000;
constexpr uint64_t kOldestCheckpointNs = uint64_t{3600} * 1'000'000'000;
constexpr size_t kCheckpointedProcesses = 8;

Result<std::string> encode_dump(proto::Recording& recording, const DumpSettings& settings) {
  if (!settings.command_lines) {
    for (proto::Process& process : *recording.mutable_processes()) process.clear_arguments();
  }
  return proto::encode_recording(recording);
}

// A process that died in its first second has no cgroup but the one that the kernel noted.
void name_container_by_cgroup(proto::Recording& dump) {
  for (proto::Process& process : *dump.mutable_processes()) {
    if (!process.cgroup().empty()) continue;
    set_container(os::recall_container(os::container_in_cgroup(dump.postmortem().cgroup().path())),
                  process);
  }
}

// When a whole cgroup is killed, the other victims are rate-limited apart from the kernel's choice,
// so that they cannot crowd it out.
std::string kind_of_victim(const death_note& note) {
  if (note.oom_follower != 0) return fmt::format("cgroup {}", note.oom_cgroup_id);
  return fmt::format("{} {} {}", note.signal, note.facts.user, engine::name_in(note.facts));
}

bool is_about_the_same(const std::map<uint32_t, uint64_t>& now,
                       const std::map<uint32_t, uint64_t>& before) {
  return std::ranges::equal(now, before, [](const auto& a, const auto& b) {
    const auto [less, more] = std::minmax(a.second, b.second);
    return a.first == b.first && more - less <= more / 64;
  });
}

}  // namespace

Result<std::unique_ptr<Dumper>> Dumper::start(Agent& agent, engine::DeathWatch& watch,
                                              const std::string& state_dir,
                                              const DumpSettings& settings, DumpCounts& counts) {
  auto store = api::DumpStore::open(state_dir);
  if (!store) return fail(store.error());
  if (store->is_shared()) {
    spdlog::warn("another daemon is using {}, so this one keeps no checkpoints",
                 printable(state_dir));
  }
  const auto adopted = store->adopt_checkpoint();
  if (!adopted) spdlog::error("{}", adopted.error().message);
  if (const auto id = adopted.value_or(std::nullopt)) {
    spdlog::warn("the last daemon did not stop cleanly; its last checkpoint is now the dump {}",
                 printable(store->path_of(*id)));
  }
  return std::unique_ptr<Dumper>(new Dumper(agent, watch, *std::move(store), settings, counts));
}

Dumper::Dumper(Agent& agent, engine::DeathWatch& watch, api::DumpStore store,
               const DumpSettings& settings, DumpCounts& counts)
    : agent_(agent),
      watch_(watch),
      store_(std::move(store)),
      counts_(counts),
      settings_(settings),
      thread_(start_quiet_thread("dumps", [this] { serve(); })) {
  keep_code_resident();
  agent_.on_death(
      [this](const engine::Death& death) {
        return engine::cause_of_death(death, engine::note_of_death(watch_, death), this->settings())
            .has_value();
      },
      [this](const engine::Death& death, const auto& recording) { offer_death(death, recording); });
}

Dumper::~Dumper() {
  agent_.on_death({}, {});
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_one();
  thread_.join();
}

void Dumper::set_settings(const DumpSettings& settings) {
  const std::lock_guard lock(mutex_);
  settings_ = settings;
  reconfigured_ = true;
  changed_.notify_one();
}

DumpSettings Dumper::settings() {
  const std::lock_guard lock(mutex_);
  return settings_;
}

void Dumper::offer(RateLimit::Kind kind, RateLimit::MakeDump make) {
  const std::lock_guard lock(mutex_);
  rate_limit_.offer(std::move(kind), std::move(make), settings_, monotonic_ns());
  changed_.notify_one();
}

void Dumper::offer_death(const engine::Death& death,
                         const std::function<proto::Recording()>& recording) {
  const auto note = engine::note_of_death(watch_, death);
  const auto cause = engine::cause_of_death(death, note, settings());
  if (!cause) return;
  const auto make = [this, note, recording,
                     postmortem = engine::describe_death(death, note, *cause)] {
    std::optional<proto::Recording> dump = recording();
    dump->mutable_postmortem()->MergeFrom(postmortem);  // the model may have given a detail
    name_container_by_cgroup(*dump);
    if (note)
      engine::add_neighbours(watch_, *note, note->oom_cgroup_id, *dump->mutable_postmortem());
    return dump;
  };
  offer({*cause, note ? kind_of_victim(*note) : ""}, make);
}

void Dumper::offer_alarm(const Alarm& alarm) {
  const auto note = watch_.describe(alarm.pid);
  if (!note) return;
  const auto make = [this, alarm, note = *note]() -> std::optional<proto::Recording> {
    auto dump = agent_.dump({static_cast<pid_t>(alarm.pid)}, true);
    if (!dump) return {};  // it has ended since
    proto::Postmortem& postmortem = *dump->mutable_postmortem();
    postmortem.set_cause(alarm.cause);
    postmortem.set_pid(alarm.pid);
    postmortem.set_detail(alarm.detail);
    engine::add_context(note, alarm.cgroup_id, postmortem);
    engine::add_neighbours(watch_, note, alarm.cgroup_id, postmortem);
    return *std::move(dump);
  };
  offer({alarm.cause, kind_of_victim(*note)}, make);
}

void Dumper::serve() {
  uint64_t check_ns = 0;
  uint64_t checkpoint_ns = 0;
  uint64_t prune_ns = 0;
  for (;;) {
    std::unique_lock lock(mutex_);
    if (stopping_) break;
    const DumpSettings settings = settings_;
    const uint64_t now_ns = monotonic_ns();
    const uint64_t period_ns = settings.enabled ? nanoseconds_in(settings.checkpoint_interval) : 0;
    if (std::exchange(reconfigured_, false)) {
      check_ns = prune_ns = now_ns;
      checkpoint_ns = now_ns + period_ns / 4;
      checkpointed_bytes_.clear();
    }
    const uint64_t due_ns =
        std::min({check_ns, checkpoint_ns, prune_ns, rate_limit_.next_due_ns()});
    if (due_ns > now_ns) {
      changed_.wait_for(lock, std::chrono::nanoseconds(due_ns - now_ns));
      continue;
    }
    lock.unlock();

    if (check_ns <= now_ns) {
      check_ns = settings.enabled ? now_ns + check_thresholds(settings) : UINT64_MAX;
    }
    write_due(now_ns);
    if (checkpoint_ns <= now_ns) {
      period_ns != 0 ? save_checkpoint(settings) : store_.drop_checkpoint();
      checkpoint_ns = period_ns != 0 ? monotonic_ns() + period_ns : UINT64_MAX;
    }
    if (prune_ns <= now_ns) {
      prune();
      prune_ns = now_ns + kPrunePeriodNs;
    }
  }
  write_due(UINT64_MAX);
  store_.drop_checkpoint();
}

void Dumper::write_due(uint64_t now_ns) {
  std::unique_lock lock(mutex_);
  const std::vector<RateLimit::PendingDump> due = rate_limit_.take_due(now_ns);
  lock.unlock();
  for (const RateLimit::PendingDump& pending : due) {
    std::optional<proto::Recording> dump = pending.make();
    if (!dump || dump->processes().empty()) continue;
    dump->mutable_postmortem()->set_skipped(pending.skipped);
    const proto::Process& process = *dump->processes().rbegin();
    const std::string id =
        api::dump_id(unix_ns(), fmt::format("{}-{}", process.name(), process.pid()));
    const Status stored = encode_dump(*dump, settings()).and_then([&](const std::string& bytes) {
      return store_.add(id, bytes);
    });
    if (!stored) {
      log_failure(fmt::format("no dump of PID {}: {}", process.pid(), stored.error().message));
      continue;
    }
    if (!pending.replaces.empty()) store_.remove(pending.replaces);
    prune();
    ++counts_.written;
    counts_.skipped += pending.skipped;
    const std::string top = report::top_stack_line(*dump);
    spdlog::warn("{}",
                 printable(fmt::format("{} Top stack: {}. Dump: {}", report::cause_sentence(*dump),
                                       top.empty() ? "none was seen" : top, store_.path_of(id))));
    const std::lock_guard relock(mutex_);
    rate_limit_.written(pending, id);
  }
}

void Dumper::log_failure(const std::string& message) {
  ++counts_.errors;
  spdlog::error("{}", message);
}

void Dumper::prune() {
  const DumpSettings keep = settings();
  const uint64_t now_ns = unix_ns();
  const uint64_t age_ns = nanoseconds_in(keep.keep_for);
  store_.prune(keep.keep_size != 0 ? keep.keep_size : UINT64_MAX,
               age_ns != 0 && age_ns < now_ns ? now_ns - age_ns : 0);
}

uint64_t Dumper::check_thresholds(const DumpSettings& settings) {
  constexpr uint64_t kLongestRestNs = uint64_t{10} * 1'000'000'000;
  const uint64_t began_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID);
  auto processes = watch_.list_processes(std::move(processes_));
  if (!processes) {
    log_failure(processes.error().message);
    return kPrunePeriodNs;
  }
  processes_ = *std::move(processes);
  const auto alarms = thresholds_.check(
      {monotonic_ns(), processes_, os::read_max_map_count(), os::read_memory_stall_ns()}, settings);
  const uint64_t work_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID) - began_ns;
  for (const Alarm& alarm : alarms) offer_alarm(alarm);

  // Whoever asks for checks more often than usual accepts their cost.
  const uint64_t interval_ns = nanoseconds_in(settings.check_interval);
  if (settings.check_interval < DumpSettings().check_interval) return interval_ns;
  const bool alert = thresholds_.is_close() || settings.size != 0 || settings.growth != 0;
  const uint64_t rest_per_work = alert ? 1000 : 5000;  // 0.1% and 0.02% of a core
  return std::max(interval_ns, std::min(work_ns * rest_per_work, kLongestRestNs));
}

void Dumper::save_checkpoint(const DumpSettings& settings) {
  auto largest = watch_.list_processes({}).value_or(std::vector<memory_facts>());
  std::ranges::stable_sort(largest, std::greater(), engine::anonymous_and_swap_bytes);
  std::vector<pid_t> pids;
  std::map<uint32_t, uint64_t> bytes_by_image;
  for (const memory_facts& process : largest) {
    if (pids.size() == kCheckpointedProcesses) break;
    pids.push_back(static_cast<pid_t>(process.pid));
    bytes_by_image[process.image] = engine::anonymous_and_swap_bytes(process);
  }
  // Retention goes by a file's age, so even an unchanged checkpoint must not grow old.
  const bool is_recent = monotonic_ns() - checkpointed_ns_ < kOldestCheckpointNs;
  if (is_recent && is_about_the_same(bytes_by_image, checkpointed_bytes_)) return;
  auto dump = agent_.dump(pids, false);
  if (!dump) return;
  dump->mutable_postmortem()->set_cause(proto::Postmortem::CAUSE_CHECKPOINT);
  *dump->mutable_postmortem()->mutable_host() = os::read_host_memory();
  const Status saved = encode_dump(*dump, settings).and_then([this](const std::string& bytes) {
    return store_.save_checkpoint(bytes);
  });
  if (!saved) return log_failure(saved.error().message);
  checkpointed_bytes_ = std::move(bytes_by_image);
  checkpointed_ns_ = monotonic_ns();
}

}  // namespace alloctrace::daemon
