#include "daemon/metrics/metrics_collector.h"

#include <absl/container/flat_hash_map.h>
#include <re2/re2.h>

#include <algorithm>
#include <csignal>

#include "abi/sampling.h"
#include "base/clock.h"
#include "base/deleted_path.h"
#include "base/text.h"
#include "daemon/agent/process_row.h"
#include "daemon/metrics/frame_names.h"
#include "engine/deaths/cgroup_use.h"
#include "engine/deaths/death_context.h"
#include "engine/pipeline.h"
#include "os/host_memory.h"

namespace alloctrace::daemon {
namespace {

constexpr size_t kMaxOwnersCounted = 4096;  // between two readings; nobody may ever take one
constexpr size_t kWorkPerTurn = 2000;       // in stacks: about a millisecond of the ingest thread
constexpr size_t kWorkPerProcess = 8;
constexpr int kAncestorsAsked = 8;

// A process's cgroup is read up to a second after its start. Until then it is where its parent is.
const proto::Process& placed_relative(model::Model& model, const proto::Process& facts) {
  const proto::Process* known = &facts;
  for (int asked = 0; asked < kAncestorsAsked && known->cgroup().empty(); ++asked) {
    const auto image = model.image_of(known->parent_pid());
    model::ContinuousProfile* parent = image ? model.standing(*image) : nullptr;
    if (parent == nullptr) break;
    known = &parent->member().facts;
  }
  return *known;
}

// For each connection to a socket with Accept=yes, systemd starts an instance that is named for the
// peer: COUNT-PID-UID or COUNT-ADDRESS:PORT-ADDRESS:PORT. Those are one service, their template.
std::string service_of_unit(const std::string& unit) {
  static const RE2 kPerConnection(R"(@\d+-(?:[\d_]+(?:-[\d_]+)+|.*:.*-.*:.*)\.service$)");
  std::string service = unit;
  if (service.find('@') != std::string::npos) RE2::Replace(&service, kPerConnection, "@.service");
  return service;
}

// A scope is no service: it holds whatever a login runs, and its name often has a PID in it.
Owner owner_of(model::Model& model, const proto::Process& facts) {
  const proto::Process& placed = placed_relative(model, facts);
  const std::string unit =
      placed.unit().ends_with(".service") ? service_of_unit(placed.unit()) : "";
  std::string_view service = placed.container().empty() ? unit : placed.container();
  if (service.empty()) service = without_deleted_mark(base_name(facts.executable()));
  if (service.empty()) service = facts.name();
  if (service.empty()) service = "[unknown]";
  if (service == kOtherServices) service = "[other]";
  return {std::string(service), facts.name(), placed.container()};
}

std::optional<double> share_of_limit(uint64_t used, uint64_t limit) {
  if (limit == 0 || limit == UINT64_MAX) return {};
  return static_cast<double>(used) / static_cast<double>(limit);
}

// Drops the processes that have ended meanwhile.
void add_kernel_figures(const std::vector<memory_facts>& survey,
                        std::vector<ProcessMetrics>& processes) {
  absl::flat_hash_map<uint32_t, const memory_facts*> by_image;
  for (const memory_facts& facts : survey) by_image[facts.image] = &facts;
  const auto groups = engine::use_of_cgroups(survey);
  std::erase_if(processes, [&](const auto& process) { return !by_image.contains(process.image); });
  const uint64_t max_mappings = os::read_max_map_count();
  for (ProcessMetrics& process : processes) {
    const memory_facts& facts = *by_image[process.image];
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
}

static_assert(StackMetrics::kNotKept == model::StackTable::kOverflowKey);

void read_stacks(model::ContinuousProfile& standing,
                 const MetricsCollector::WantsFrames& wants_frames, ProcessMetrics& process,
                 model::Snapshot& frames) {
  const model::StackTable& table = standing.profile().stacks();
  const bool heap_is_current = process.row.has_live_heap_bytes();
  process.stacks.reserve(table.numbers_used());
  standing.member().ledger.rows().for_each([&](model::StackId stack, model::Amount live,
                                               model::Amount allocated, uint32_t page_samples) {
    if (allocated.count == 0 && page_samples == 0) return;
    process.stacks.push_back({.key = table.key_of(stack),
                              .number = stack,
                              .live = heap_is_current ? live : model::Amount(),
                              .allocated = allocated,
                              .resident_bytes = page_samples * kPageBytes * PAGE_GROUP});
  });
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

MetricsCollector::MetricsCollector(engine::Pipeline& pipeline)
    : pipeline_(pipeline), names_(std::make_unique<FrameNames>(*pipeline.namer)) {
  pipeline_.ask([this](engine::Ingest& ingest) {
    model::Model& model = ingest.model();
    model.on_retired([this, &model](model::ImageId image, model::ContinuousProfile& standing) {
      retire(model, image, standing);
    });
  });
}

MetricsCollector::~MetricsCollector() {
  pipeline_.ask([](engine::Ingest& ingest) { ingest.model().on_retired(nullptr); });
}

void MetricsCollector::count(model::ContinuousProfile& standing, const Owner& owner,
                             uint64_t oom_kills) {
  const model::Totals now = standing.totals();
  const model::Totals before = std::exchange(standing.metered, now);
  Counts added{now.allocated, now.refusals - before.refusals, oom_kills,
               now.lost_blocks - before.lost_blocks};
  added.allocated -= before.allocated;
  if (added.allocated.count + added.refusals + added.oom_kills + added.lost_blocks == 0) return;
  const bool has_room = counted_.size() < kMaxOwnersCounted || counted_.contains(owner);
  counted_[has_room ? owner : Owner{kOtherServices}] += added;
}

void MetricsCollector::retire(model::Model& model, uint32_t image,
                              model::ContinuousProfile& standing) {
  const proto::Process& facts = standing.member().facts;
  const auto note =
      facts.signal() == SIGKILL
          ? engine::note_of_death(*pipeline_.deaths,
                                  {.pid = facts.pid(), .image = image, .signal = SIGKILL})
          : std::nullopt;
  const bool oom_killed = note && note->oom_killed != 0;
  const model::Totals totals = standing.totals();
  // Most processes are short-lived and have counted nothing.
  if (!oom_killed && totals.allocated.count + totals.refusals + totals.lost_blocks == 0) return;
  count(standing, owner_of(model, facts), oom_killed ? 1 : 0);
}

ProcessMetrics MetricsCollector::read_process(model::Model& model,
                                              model::ContinuousProfile& standing,
                                              uint64_t least_growth_bytes) {
  const model::Profile::Member& member = standing.member();
  ProcessMetrics process{.owner = owner_of(model, member.facts),
                         .ledger_ns = member.ledger.start_ns(),
                         .allocated = standing.totals().allocated,
                         .heap_window_ns = member.facts.heap_window().start_ns(),
                         .sample_bytes = member.facts.heap_window().sample_bytes()};
  if (member.facts.has_sampler()) process.sample_bytes = member.facts.sampler().sample_bytes();
  describe_identity(member.facts, process.row);
  describe_ledger(standing, least_growth_bytes, process.row);
  process.lost_any = process.row.lost_events() + standing.totals().lost_blocks != 0;
  count(standing, process.owner, 0);
  return process;
}

Result<MetricsSnapshot> MetricsCollector::read(uint64_t least_growth_bytes,
                                               const WantsFrames& wants_frames) {
  MetricsSnapshot reading{monotonic_ns(), unix_ns()};
  if (wants_frames) reading.frames = std::make_shared<model::Snapshot>();
  std::vector<model::ImageId> waiting = pipeline_.ask([](engine::Ingest& ingest) {
    std::vector<model::ImageId> images;
    for (const auto& [pid, image] : ingest.model().running()) images.push_back(image);
    return images;
  });
  std::ranges::sort(waiting, std::greater());
  reading.processes.reserve(waiting.size());
  while (!waiting.empty()) {
    pipeline_.ask([&](engine::Ingest& ingest) {
      model::Model& model = ingest.model();
      for (size_t work = 0; work < kWorkPerTurn && !waiting.empty(); waiting.pop_back()) {
        model::ContinuousProfile* standing = model.standing(waiting.back());
        if (standing == nullptr) {
          if (model.is_in_scope(waiting.back())) ++reading.ignored_processes;
          continue;
        }
        ProcessMetrics& process =
            reading.processes.emplace_back(read_process(model, *standing, least_growth_bytes));
        if (wants_frames) read_stacks(*standing, wants_frames, process, *reading.frames);
        process.image = waiting.back();
        work += kWorkPerProcess + process.stacks.size();
      }
    });
  }

  const auto survey = pipeline_.deaths->survey({});
  if (!survey) return fail(survey.error());
  add_kernel_figures(*survey, reading.processes);
  reading.counted = pipeline_.ask([this](engine::Ingest&) { return std::exchange(counted_, {}); });
  return reading;
}

proto::Recording MetricsCollector::name(const MetricsSnapshot& reading,
                                        std::span<const uint32_t> stacks) {
  return names_->name(*reading.frames, stacks);
}

}  // namespace alloctrace::daemon
