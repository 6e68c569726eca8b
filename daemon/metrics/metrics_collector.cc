#include "daemon/metrics/metrics_collector.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>

#include "abi/sampling.h"
#include "base/clock.h"
#include "daemon/agent/process_row.h"
#include "daemon/metrics/service_name.h"
#include "engine/deaths/cgroup_use.h"
#include "engine/deaths/death_context.h"
#include "engine/pipeline.h"
#include "os/host_memory.h"

namespace alloctrace::daemon {
namespace {

constexpr size_t kWorkPerTurn = 2000;  // in stacks: about a millisecond of the ingest thread
constexpr size_t kWorkPerProcess = 8;
constexpr int kMaxAncestors = 8;

// A process's cgroup is read up to a second after its start. Until then it is where its parent is.
const proto::Process& nearest_with_cgroup(model::Model& model, const proto::Process& facts) {
  const proto::Process* known = &facts;
  for (int depth = 0; depth < kMaxAncestors && known->cgroup().empty(); ++depth) {
    const auto image = model.image_of(known->parent_pid());
    model::ContinuousProfile* parent = image ? model.continuous_profile(*image) : nullptr;
    if (parent == nullptr) break;
    known = &parent->member().facts;
  }
  return *known;
}

Labels labels_of(model::Model& model, const proto::Process& facts) {
  const proto::Process& placed = nearest_with_cgroup(model, facts);
  return {service_name(facts, placed), facts.name(), placed.container(),
          placed.container_image(),    placed.pod(), placed.pod_namespace()};
}

std::optional<double> share_of_limit(uint64_t used, uint64_t limit) {
  if (limit == 0 || limit == UINT64_MAX) return {};
  return static_cast<double>(used) / static_cast<double>(limit);
}

// What the kernel counts of each running process, by image.
absl::flat_hash_map<uint32_t, ProcessMetrics> kernel_figures(
    const std::vector<memory_facts>& listed) {
  absl::flat_hash_map<uint32_t, ProcessMetrics> by_image;
  const auto groups = engine::use_of_cgroups(listed);
  const uint64_t max_mappings = os::read_max_map_count();
  for (const memory_facts& facts : listed) {
    ProcessMetrics& process = by_image[facts.image];
    process.image = facts.image;
    process.row.set_anonymous_bytes(facts.anonymous_bytes);
    process.row.set_resident_bytes(facts.anonymous_bytes + facts.shared_bytes + facts.file_bytes);
    process.swap_bytes = facts.swap_bytes;
    LimitShares& shares = process.limits;
    shares.address_space = share_of_limit(facts.address_space_bytes, facts.address_space_limit);
    shares.data = share_of_limit(facts.data_bytes, facts.data_limit);
    shares.mappings = share_of_limit(facts.mappings, max_mappings);
    for (const cgroup_limit& limit : engine::limits_of(facts)) {
      const uint64_t held = groups.at(limit.id).held_bytes();
      shares.cgroup = std::max(shares.cgroup, share_of_limit(held, limit.limit_bytes));
    }
  }
  return by_image;
}

// One sample can weigh more than a small process. The stacks share its size in proportion.
void cap_stacks(uint64_t sampled_live_bytes, ProcessMetrics& process) {
  const auto scale = [](uint64_t& figure, uint64_t size, uint64_t estimate) {
    if (estimate > size) figure = static_cast<uint64_t>(__uint128_t{figure} * size / estimate);
  };
  uint64_t sampled_resident_bytes = 0;
  for (const StackMetrics& stack : process.stacks) sampled_resident_bytes += stack.resident_bytes;
  for (StackMetrics& stack : process.stacks) {
    scale(stack.resident_bytes, process.row.anonymous_bytes() + process.swap_bytes,
          sampled_resident_bytes);
    if (stack.live.count == 0) continue;
    scale(stack.live.bytes, process.row.live_heap_bytes(), sampled_live_bytes);
    scale(stack.live.count, process.row.live_heap_bytes(), sampled_live_bytes);
    stack.live.count = std::max<uint64_t>(stack.live.count, 1);
  }
}

static_assert(StackMetrics::kNotKept == model::StackTable::kOverflowKey);

void read_stacks(model::ContinuousProfile& continuous,
                 const MetricsCollector::WantsFrames& wants_frames, ProcessMetrics& process,
                 model::Snapshot& frames) {
  const model::StackTable& table = continuous.profile().stacks();
  const bool heap_is_current = process.row.has_live_heap_bytes();
  process.stacks.reserve(table.numbers_used());
  continuous.member().tracker.rows().for_each([&](model::StackId stack, model::Amount live,
                                                  model::Amount allocated, uint32_t page_samples) {
    if (allocated.count == 0 && page_samples == 0) return;
    process.stacks.push_back({.key = table.key_of(stack),
                              .number = stack,
                              .live = heap_is_current ? live : model::Amount(),
                              .allocated = allocated,
                              .resident_bytes = page_samples * kPageBytes * PAGE_GROUP});
  });
  cap_stacks(continuous.member().tracker.live_bytes(), process);
  // Copying frames would be most of the work, and is seldom needed.
  if (std::ranges::none_of(process.stacks, [&](const StackMetrics& stack) {
        return stack.key != StackMetrics::kNotKept && wants_frames(stack.key);
      })) {
    return;
  }
  const model::StackId first = table.write(frames);
  for (StackMetrics& stack : process.stacks) stack.number += first;
}

}  // namespace

MetricsCollector::MetricsCollector(engine::Engine& engine)
    : engine_(engine), pipeline_(engine.pipeline()) {
  pipeline_.call([this](engine::Ingest& ingest) {
    model::Model& model = ingest.model();
    model.on_continuous_profile_end(
        [this, &model](model::ImageId image, model::ContinuousProfile& continuous) {
          retire(model, image, continuous);
        });
  });
}

MetricsCollector::~MetricsCollector() {
  pipeline_.call([](engine::Ingest& ingest) { ingest.model().on_continuous_profile_end(nullptr); });
}

void MetricsCollector::count(model::ContinuousProfile& continuous, const Labels& labels,
                             uint64_t oom_kills) {
  const model::Totals now = continuous.totals();
  const model::Totals before = std::exchange(continuous.exported_totals, now);
  Counts added{now.allocated, now.failures - before.failures, oom_kills,
               now.lost_blocks - before.lost_blocks};
  added.allocated -= before.allocated;
  if (added.allocated.count + added.failures + added.oom_kills + added.lost_blocks == 0) return;
  add_counts(counted_, labels, added);
}

std::optional<proto::Postmortem::Cause> MetricsCollector::note_end(
    model::Model& model, uint32_t image, model::ContinuousProfile& continuous) {
  constexpr uint64_t kLeastLinkedNs = 1'000'000'000;  // nobody has a link to a briefer process
  const model::Profile::Member& member = continuous.member();
  const proto::Process& facts = member.facts;
  if (facts.fate() == proto::Process::FATE_RUNNING || facts.fate() == proto::Process::FATE_REPLACED)
    return {};
  const engine::Death death{facts.pid(),       image,          monotonic_ns(),
                            facts.exit_code(), facts.signal(), continuous.last_failure_ns};
  const auto note = death.signal != 0 || death.last_failure_ns != 0
                        ? engine::note_of_death(engine_.source().deaths(), death)
                        : std::nullopt;
  const auto cause = engine::cause_of_death(death, note, {});
  if (!cause && member.tracker.now_ns() - member.tracker.start_ns() < kLeastLinkedNs) return {};
  const Labels labels = labels_of(model, facts);
  ended_.add({unix_ns(), facts.pid(), labels.process, labels.service, facts.exit_code(),
              facts.signal(), cause, note ? engine::owner_of(note->facts) : std::nullopt});
  return cause;
}

void MetricsCollector::retire(model::Model& model, uint32_t image,
                              model::ContinuousProfile& continuous) {
  const proto::Process& facts = continuous.member().facts;
  const auto cause =
      note_end(model, image, continuous).value_or(proto::Postmortem::CAUSE_UNSPECIFIED);
  const bool oom_killed = cause == proto::Postmortem::CAUSE_OOM_KILL ||
                          cause == proto::Postmortem::CAUSE_CGROUP_OOM_KILL;
  const model::Totals totals = continuous.totals();
  // Most processes are short-lived and have counted nothing.
  if (!oom_killed && totals.allocated.count + totals.failures + totals.lost_blocks == 0) return;
  count(continuous, labels_of(model, facts), oom_killed ? 1 : 0);
}

void MetricsCollector::read_process(model::Model& model, model::ContinuousProfile& continuous,
                                    uint64_t least_growth_bytes, ProcessMetrics& process) {
  const model::Profile::Member& member = continuous.member();
  process.labels = labels_of(model, member.facts);
  process.tracker_start_ns = member.tracker.start_ns();
  process.allocated = continuous.totals().allocated;
  process.heap_window_ns = member.facts.heap_window().start_ns();
  process.sample_bytes = sample_bytes_of(member.facts);
  describe_identity(member.facts, process.row);
  describe_heap(continuous, least_growth_bytes, process.row);
  process.lost_any = process.row.lost_events() + continuous.totals().lost_blocks != 0;
  count(continuous, process.labels, 0);
}

Result<MetricsSnapshot> MetricsCollector::read(uint64_t least_growth_bytes,
                                               const AddStacks& add_stacks) {
  MetricsSnapshot snapshot{monotonic_ns(), unix_ns()};
  std::vector<model::ImageId> waiting = pipeline_.call([](engine::Ingest& ingest) {
    std::vector<model::ImageId> images;
    for (const auto& [pid, image] : ingest.model().running()) images.push_back(image);
    return images;
  });
  std::ranges::sort(waiting, std::greater());
  const auto listed = engine_.source().deaths().list_processes({});
  if (!listed) return fail(listed.error());
  auto running = kernel_figures(*listed);
  snapshot.processes.reserve(waiting.size());
  while (!waiting.empty()) {
    pipeline_.call([&](engine::Ingest& ingest) {
      model::Model& model = ingest.model();
      for (size_t work = 0; work < kWorkPerTurn && !waiting.empty(); waiting.pop_back()) {
        model::ContinuousProfile* continuous = model.continuous_profile(waiting.back());
        if (continuous == nullptr) {
          if (model.is_in_scope(waiting.back())) ++snapshot.ignored_processes;
          continue;
        }
        const auto found = running.find(waiting.back());
        if (found == running.end()) continue;  // it has just ended
        ProcessMetrics& process = snapshot.processes.emplace_back(std::move(found->second));
        read_process(model, *continuous, least_growth_bytes, process);
        add_stacks(*continuous, process);
        work += kWorkPerProcess + process.stacks.size();
      }
    });
  }
  snapshot.counted =
      pipeline_.call([this](engine::Ingest&) { return std::exchange(counted_, {}); });
  return snapshot;
}

Result<MetricsSnapshot> MetricsCollector::read_processes(uint64_t least_growth_bytes) {
  return read(least_growth_bytes, [](model::ContinuousProfile&, ProcessMetrics&) {});
}

Result<MetricsSnapshot> MetricsCollector::read_with_stacks(uint64_t least_growth_bytes,
                                                           const WantsFrames& wants_frames) {
  const auto frames = std::make_shared<model::Snapshot>();
  auto snapshot =
      read(least_growth_bytes, [&](model::ContinuousProfile& continuous, ProcessMetrics& process) {
        read_stacks(continuous, wants_frames, process, *frames);
      });
  if (snapshot) snapshot->frames = frames;
  return snapshot;
}

}  // namespace alloctrace::daemon
