#include "daemon/metrics/live_profile.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <array>
#include <span>

#include "abi/sampling.h"
#include "api/live_heap.h"
#include "base/addresses.h"
#include "report/pprof/profile_writer.h"

namespace alloctrace::daemon {
namespace {

using SetProcess = StackFigureSet::Process;

// Stacks are prefetched this far ahead, or their cache misses would be most of the work.
constexpr size_t kLookAhead = 8;

// One sample for each set of labels and stack. It refers to the sets that it is filled from.
class SampleSums {
 public:
  explicit SampleSums(const StackFigureSet& set) {
    size_t stacks = 0;
    for (const SetProcess& process : set.processes) stacks += process.stacks.size();
    places_.reserve(stacks);
    sums_.reserve(stacks);
  }

  // `figure` gives the two values from `column` on.
  template <class Figure>
  void add(const Labels& labels, std::span<const StackFigures> stacks, int64_t sign, size_t column,
           const Figure& figure) {
    const Labels* shared = &*label_sets_.insert(labels).first;
    for (size_t i = 0; i < stacks.size(); ++i) {
      if (i + kLookAhead < stacks.size()) __builtin_prefetch(&stacks[i + kLookAhead].stack->key);
      const StackFigures& figures = stacks[i];
      const model::Amount amount = std::invoke(figure, figures);
      if (amount.bytes == 0 && amount.count == 0) continue;
      const auto [entry, added] = places_.try_emplace({shared, figures.stack->key}, sums_.size());
      if (added) sums_.push_back({shared, figures.stack.get()});
      sums_[entry->second].subtracted |= sign < 0;
      SampleSum::Values& values = sums_[entry->second].values;
      values[column] += sign * static_cast<int64_t>(amount.count);
      values[column + 1] += sign * static_cast<int64_t>(amount.bytes);
    }
  }

  // A stack that has come back was not in the earlier set, so its old total is yet to be taken off.
  void subtract_carried(const StackFigureSet::CumulativeTotals& totals) {
    const Labels* shared = &*label_sets_.insert(totals.labels).first;
    for (const StackFigures& figures : totals.stacks) {
      if (figures.carried.count == 0) continue;
      const auto entry = places_.find(std::pair(shared, figures.stack->key));
      if (entry == places_.end() || sums_[entry->second].subtracted) continue;
      SampleSum::Values& values = sums_[entry->second].values;
      values[0] -= static_cast<int64_t>(figures.carried.count);
      values[1] -= static_cast<int64_t>(figures.carried.bytes);
    }
  }

  std::vector<SampleSum>& sums() { return sums_; }

 private:
  std::set<Labels> label_sets_;
  absl::flat_hash_map<std::pair<const Labels*, uint64_t>, size_t> places_;
  std::vector<SampleSum> sums_;
};

std::vector<const SetProcess*> selected(const StackFigureSet& set, const Selection& selection) {
  std::vector<const SetProcess*> processes;
  for (const SetProcess& process : set.processes) {
    if (selection.has(process.facts)) processes.push_back(&process);
  }
  return processes;
}

model::Amount resident_pages(const StackFigures& figures) {
  return {figures.resident_bytes, figures.resident_bytes / kPageBytes};
}

void add_allocated(const StackFigureSet& set, const Selection& selection, int64_t sign,
                   SampleSums& sums) {
  if (!selection.has_history()) {
    for (const SetProcess* process : selected(set, selection)) {
      sums.add(process->facts.labels, process->stacks, sign, 0, &StackFigures::allocated);
    }
    return;
  }
  for (const StackFigureSet::CumulativeTotals& totals : set.cumulative) {
    if (!selection.has(totals.labels)) continue;
    sums.add(totals.labels, totals.stacks, sign, 0, &StackFigures::allocated);
  }
}

void subtract_allocated(const Selection& selection, const StackFigureSet& now,
                        const StackFigureSet& before, SampleSums& sums) {
  add_allocated(before, selection, -1, sums);
  if (!selection.has_history()) return;
  for (const StackFigureSet::CumulativeTotals& totals : now.cumulative)
    sums.subtract_carried(totals);
}

// The memory of a process that has ended was freed. That of one whose figures restarted, or are
// no longer current, was not: only the view of it was lost.
void subtract_held(ProfileKind kind, const Selection& selection, const StackFigureSet& now,
                   const StackFigureSet& before, SampleSums& sums) {
  absl::flat_hash_map<uint32_t, const ProcessMetrics*> running;
  for (const SetProcess& process : now.processes) running[process.facts.image] = &process.facts;
  for (const SetProcess* process : selected(before, selection)) {
    const ProcessMetrics& then = process->facts;
    const ProcessMetrics* later = running[then.image];
    if (kind == ProfileKind::kResident) {
      sums.add(then.labels, process->stacks, -1, 0, resident_pages);
    } else if (later == nullptr || (later->row.has_live_heap_bytes() &&
                                    later->tracker_start_ns == then.tracker_start_ns &&
                                    later->heap_window_ns == then.heap_window_ns)) {
      sums.add(then.labels, process->stacks, -1, 2, &StackFigures::live);
    }
  }
}

std::vector<std::string> warnings_of(ProfileKind kind,
                                     std::span<const SetProcess* const> processes) {
  const auto count = [&](const auto& test) {
    return std::count_if(processes.begin(), processes.end(),
                         [&](const SetProcess* process) { return test(process->facts); });
  };
  std::vector<std::string> warnings;
  if (const auto lossy = count([](const auto& facts) { return facts.lost_any; })) {
    warnings.push_back(
        fmt::format("Events of {} of {} processes were lost, so figures may be wrong.", lossy,
                    processes.size()));
  }
  if (kind == ProfileKind::kResident) {
    warnings.emplace_back(
        "Anonymous memory, by the stack that touched it first. Pages that were swapped out or only "
        "read still count.");
    return warnings;
  }
  warnings.emplace_back(
      "Blocks from before a process's heap was followed, such as those of its start-up, are "
      "missing.");
  if (const auto partial = count([](const auto& facts) { return api::lacks_memory(facts.row); })) {
    warnings.push_back(
        fmt::format("{} of {} processes have memory that is older than their probes, an allocator "
                    "that is not seen, such as Go's, or a sampler that has given no sample; "
                    "/debug/pprof/resident has their memory.",
                    partial, processes.size()));
  }
  if (const auto unseen =
          count([](const auto& facts) { return !facts.row.has_live_heap_bytes(); })) {
    warnings.push_back(
        fmt::format("The heap of {} of {} processes is not being followed now, so inuse leaves "
                    "them out; /debug/pprof/resident has them.",
                    unseen, processes.size()));
  }
  return warnings;
}

report::ProfileWriter::Header header_of(ProfileKind kind,
                                        std::span<const SetProcess* const> processes) {
  report::ProfileWriter::Header header;
  const auto largest = std::ranges::max_element(processes, {}, [](const SetProcess* process) {
    return process->facts.row.anonymous_bytes();
  });
  if (!processes.empty()) header.executable = (*largest)->facts.row.executable();
  if (kind == ProfileKind::kResident) {
    header.default_sample_type = "resident_space";
    header.period_bytes = kPageBytes * PAGE_GROUP;
    return header;
  }
  header.default_sample_type = kind == ProfileKind::kHeap ? "inuse_space" : "alloc_space";
  for (const SetProcess* process : processes) {
    header.period_bytes = std::max(header.period_bytes, process->facts.sample_bytes);
  }
  return header;
}

std::string encode_labels(const Labels& labels, report::ProfileWriter& writer) {
  std::string encoded;
  const auto texts = labels.texts();
  for (size_t i = 0; i < texts.size(); ++i)
    encoded += writer.encode_labels({{Labels::kNames[i], texts[i]}});
  return encoded;
}

void write_sums(ProfileKind kind, std::vector<SampleSum>& sums, report::ProfileWriter& writer) {
  using Stems = std::vector<std::string>;
  const Stems stems = kind == ProfileKind::kResident ? Stems{"resident"} : Stems{"alloc", "inuse"};
  for (const std::string& stem : stems) {
    writer.add_sample_type(stem + "_objects", "count");
    writer.add_sample_type(stem + "_space", "bytes");
  }
  absl::flat_hash_map<const NamedFrame*, uint64_t> location_ids;
  std::vector<uint64_t> locations;
  const Labels* labels = nullptr;
  std::string encoded_labels;
  for (size_t i = 0; i < sums.size(); ++i) {
    if (i + 2 * kLookAhead < sums.size()) {
      __builtin_prefetch(sums[i + 2 * kLookAhead].stack);
      const auto& frames = sums[i + kLookAhead].stack->frames;
      for (size_t frame = 0; frame < frames.size(); frame += 4) __builtin_prefetch(&frames[frame]);
    }
    SampleSum& sum = sums[i];
    // A total falls only when it is no longer shown.
    if (kind != ProfileKind::kResident && sum.values[0] < 0) sum.values[0] = sum.values[1] = 0;
    if (sum.values == SampleSum::Values{}) continue;
    if (std::exchange(labels, sum.labels) != sum.labels)
      encoded_labels = encode_labels(*labels, writer);
    locations.clear();
    for (const auto& frame : sum.stack->frames) {
      uint64_t& id = location_ids[frame.get()];
      if (id == 0) id = writer.add_location(frame->location);
      locations.push_back(id);
    }
    writer.add_sample(locations, std::span(sum.values).first(2 * stems.size()), encoded_labels);
  }
}

}  // namespace

Result<std::string> write_live_profile(ProfileKind kind, const Selection& selection,
                                       const StackFigureSet& now, const StackFigureSet* before,
                                       proto::Effort effort, ProfileLimiter& limiter) {
  const std::vector<const SetProcess*> processes = selected(now, selection);
  SampleSums sums(now);
  if (kind != ProfileKind::kResident) {
    add_allocated(now, selection, 1, sums);
    if (before != nullptr) subtract_allocated(selection, now, *before, sums);
  }
  for (const SetProcess* process : processes) {
    if (kind == ProfileKind::kResident) {
      sums.add(process->facts.labels, process->stacks, 1, 0, resident_pages);
    } else {
      sums.add(process->facts.labels, process->stacks, 1, 2, &StackFigures::live);
    }
  }
  if (before != nullptr) subtract_held(kind, selection, now, *before, sums);
  if (processes.empty() && sums.sums().empty()) {
    if (const Status any = selection.nothing_found(); !any) return fail(any.error());
  }

  const bool is_limited =
      before == nullptr && selection.is_default() &&
      (kind == ProfileKind::kResident ? limiter.limit_resident(sums.sums())
                                      : limiter.limit_heap(sums.sums(), now.taken_ns));

  report::ProfileWriter::Header header = header_of(kind, processes);
  header.time_unix_ns = now.unix_ns;
  if (before != nullptr) header.duration_ns = now.taken_ns - before->taken_ns;
  report::ProfileWriter writer(header);
  write_sums(kind, sums.sums(), writer);
  for (const std::string& comment : warnings_of(kind, processes)) writer.add_comment(comment);
  if (is_limited) {
    writer.add_comment(
        "The smallest stacks are or were summed as [smaller stacks], and alloc totals count only "
        "while a stack is shown. The parameter all, service or pid gives every stack.");
  }
  return std::move(writer).finish(effort);
}

}  // namespace alloctrace::daemon
