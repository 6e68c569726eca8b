#include "daemon/metrics/live_profile.h"

#include <absl/container/flat_hash_map.h>
#include <google/protobuf/arena.h>

#include <algorithm>
#include <array>
#include <span>

#include "abi/sampling.h"
#include "base/addresses.h"
#include "base/text.h"
#include "proto/gzip.h"
#include "proto/pprof.pb.h"
#include "report/pprof_tables.h"

namespace alloctrace::daemon {
namespace {

namespace pprof = proto::pprof;

using SetProcess = StackFigureSet::Process;

// Stacks lie all over the heap, and waiting for each in turn would be most of the work.
constexpr size_t kLookAhead = 8;

// One sample for each owner and stack. It refers to the sets that it is filled from.
class SampleSums {
 public:
  // Alloy has room for four values, in this order; a resident profile uses the first two.
  using Values = std::array<int64_t, 4>;
  struct Sum {
    const Owner* owner;
    const NamedStack* stack;
    Values values{};
    bool subtracted = false;
  };

  explicit SampleSums(const StackFigureSet& set) {
    size_t stacks = 0;
    for (const SetProcess& process : set.processes) stacks += process.stacks.size();
    places_.reserve(stacks);
    sums_.reserve(stacks);
  }

  // `figure` gives the two values from `column` on.
  template <class Figure>
  void add(const Owner& owner, std::span<const StackFigures> stacks, int64_t sign, size_t column,
           const Figure& figure) {
    const Owner* shared = &*owners_.insert(owner).first;
    for (size_t i = 0; i < stacks.size(); ++i) {
      if (i + kLookAhead < stacks.size()) __builtin_prefetch(&stacks[i + kLookAhead].stack->key);
      const StackFigures& figures = stacks[i];
      const model::Amount amount = std::invoke(figure, figures);
      if (amount.bytes == 0 && amount.count == 0) continue;
      const auto [entry, added] = places_.try_emplace({shared, figures.stack->key}, sums_.size());
      if (added) sums_.push_back({shared, figures.stack.get()});
      sums_[entry->second].subtracted |= sign < 0;
      Values& values = sums_[entry->second].values;
      values[column] += sign * static_cast<int64_t>(amount.count);
      values[column + 1] += sign * static_cast<int64_t>(amount.bytes);
    }
  }

  // A stack that has come back was not in the earlier set, so its old total is yet to be taken off.
  void subtract_carried(const StackFigureSet::CumulativeTotals& lineage) {
    const Owner* shared = &*owners_.insert(lineage.owner).first;
    for (const StackFigures& figures : lineage.stacks) {
      if (figures.carried.count == 0) continue;
      const auto entry = places_.find(std::pair(shared, figures.stack->key));
      if (entry == places_.end() || sums_[entry->second].subtracted) continue;
      Values& values = sums_[entry->second].values;
      values[0] -= static_cast<int64_t>(figures.carried.count);
      values[1] -= static_cast<int64_t>(figures.carried.bytes);
    }
  }

  std::vector<Sum>& sums() { return sums_; }

 private:
  std::set<Owner> owners_;
  absl::flat_hash_map<std::pair<const Owner*, uint64_t>, size_t> places_;
  std::vector<Sum> sums_;
};

// Samples are encoded with these, because messages would measure every number before writing it.
void append_varint(std::string& out, uint64_t value) {
  for (; value >= 0x80; value >>= 7) out.push_back(static_cast<char>(value | 0x80));
  out.push_back(static_cast<char>(value));
}

void append_field(std::string& out, uint64_t number, std::string_view bytes) {
  constexpr uint64_t kLengthDelimited = 2;
  append_varint(out, number << 3 | kLengthDelimited);
  append_varint(out, bytes.size());
  out += bytes;
}

class LiveProfileWriter {
 public:
  explicit LiveProfileWriter(std::string executable) : executable_(std::move(executable)) {
    if (!executable_.empty())
      tables_.describe(tables_.add_mapping(), executable_, "", proto::Module::NAMES_NONE);
  }

  pprof::Profile& profile() { return profile_; }
  report::PprofTables& tables() { return tables_; }

  // Encoded messages that follow one another read as one, so each sample is encoded at once.
  void add(const SampleSums::Sum& sum) {
    if (std::exchange(labelled_, sum.owner) != sum.owner) choose_labels(*sum.owner);
    sample_ = labels_;
    packed_.clear();
    for (const auto& frame : sum.stack->frames) append_varint(packed_, location_of(frame.get()));
    append_field(sample_, pprof::Sample::kLocationIdFieldNumber, packed_);
    packed_.clear();
    for (int i = 0; i < profile_.sample_type_size(); ++i) {
      append_varint(packed_, static_cast<uint64_t>(sum.values[i]));
    }
    append_field(sample_, pprof::Sample::kValueFieldNumber, packed_);
    append_field(encoded_, pprof::Profile::kSampleFieldNumber, sample_);
  }

  std::string finish() {
    profile_.AppendToString(&encoded_);
    return std::move(encoded_);
  }

 private:
  void choose_labels(const Owner& owner) {
    pprof::Sample sample;
    tables_.add_label(sample, "service", owner.service);
    tables_.add_label(sample, "process", owner.process);
    tables_.add_label(sample, "container", owner.container);
    labels_ = sample.SerializeAsString();
  }

  uint64_t mapping_of(const NamedModule* module) {
    uint64_t& id = mappings_[module];
    if (id != 0) return id;
    const bool is_main = module->path == executable_ && !std::exchange(main_is_found_, true);
    pprof::Mapping& mapping = is_main ? *profile_.mutable_mapping(0) : tables_.add_mapping();
    tables_.describe(mapping, module->path, module->build_id, module->names);
    return id = mapping.id();
  }

  uint64_t location_of(const NamedFrame* frame) {
    const auto [entry, added] = locations_.try_emplace(frame, locations_.size() + 1);
    if (!added) return entry->second;
    pprof::Location& location = *profile_.add_location();
    location.set_id(entry->second);
    location.set_mapping_id(mapping_of(frame->module.get()));
    location.set_address(frame->address);
    for (const NamedFrame::Call& call : frame->calls) {
      pprof::Line& line = *location.add_line();
      line.set_function_id(tables_.function_of(call.function, call.file));
      line.set_line(call.line);
    }
    return entry->second;
  }

  google::protobuf::Arena arena_;
  pprof::Profile& profile_ = *google::protobuf::Arena::CreateMessage<pprof::Profile>(&arena_);
  report::PprofTables tables_{profile_};
  std::string executable_;
  bool main_is_found_ = false;
  const Owner* labelled_ = nullptr;
  std::string labels_;
  std::string packed_;
  std::string sample_;
  std::string encoded_;
  absl::flat_hash_map<const NamedModule*, uint64_t> mappings_;
  absl::flat_hash_map<const NamedFrame*, uint64_t> locations_;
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
      sums.add(process->facts.owner, process->stacks, sign, 0, &StackFigures::allocated);
    }
    return;
  }
  for (const StackFigureSet::CumulativeTotals& lineage : set.lineages) {
    if (!selection.has(lineage.owner)) continue;
    sums.add(lineage.owner, lineage.stacks, sign, 0, &StackFigures::allocated);
  }
}

void subtract_allocated(const Selection& selection, const StackFigureSet& now,
                        const StackFigureSet& before, SampleSums& sums) {
  add_allocated(before, selection, -1, sums);
  if (!selection.has_history()) return;
  for (const StackFigureSet::CumulativeTotals& lineage : now.lineages)
    sums.subtract_carried(lineage);
}

// The memory of a process that has ended was freed. That of one whose figures began anew, or are
// no longer current, was not: only the view of it was lost.
void subtract_held(ProfileKind kind, const Selection& selection, const StackFigureSet& now,
                   const StackFigureSet& before, SampleSums& sums) {
  absl::flat_hash_map<uint32_t, const ProcessMetrics*> running;
  for (const SetProcess& process : now.processes) running[process.facts.image] = &process.facts;
  for (const SetProcess* process : selected(before, selection)) {
    const ProcessMetrics& then = process->facts;
    const ProcessMetrics* later = running[then.image];
    if (kind == ProfileKind::kResident) {
      sums.add(then.owner, process->stacks, -1, 0, resident_pages);
    } else if (later == nullptr ||
               (later->row.has_live_heap_bytes() && later->ledger_ns == then.ledger_ns &&
                later->heap_window_ns == then.heap_window_ns)) {
      sums.add(then.owner, process->stacks, -1, 2, &StackFigures::live);
    }
  }
}

std::vector<std::string> caveats_of(ProfileKind kind,
                                    std::span<const SetProcess* const> processes) {
  const auto count = [&](const auto& test) {
    return std::count_if(processes.begin(), processes.end(),
                         [&](const SetProcess* process) { return test(process->facts); });
  };
  std::vector<std::string> caveats;
  if (const auto lossy = count([](const auto& facts) { return facts.lost_any; })) {
    caveats.push_back(
        fmt::format("Events of {} of {} processes were lost, so figures may be wrong.", lossy,
                    processes.size()));
  }
  if (kind == ProfileKind::kResident) {
    caveats.emplace_back(
        "Anonymous memory, by the stack that touched it first. Pages that were swapped out or only "
        "read still count.");
    return caveats;
  }
  caveats.emplace_back(
      "Blocks from before a process's heap was followed, such as those of its start-up, are "
      "missing.");
  if (const auto partial = count([](const auto& facts) { return facts.row.heap_partial(); })) {
    caveats.push_back(
        fmt::format("{} of {} processes have an allocator that is not seen, such as Go's, or a "
                    "sampler that has given no sample; /debug/pprof/resident has their memory.",
                    partial, processes.size()));
  }
  if (const auto unseen =
          count([](const auto& facts) { return !facts.row.has_live_heap_bytes(); })) {
    caveats.push_back(
        fmt::format("The heap of {} of {} processes is not being followed now, so inuse leaves "
                    "them out; /debug/pprof/resident has them.",
                    unseen, processes.size()));
  }
  return caveats;
}

void write_types(ProfileKind kind, std::span<const SetProcess* const> processes,
                 LiveProfileWriter& writer) {
  pprof::Profile& profile = writer.profile();
  report::PprofTables& tables = writer.tables();
  tables.describe(*profile.mutable_period_type(), "space", "bytes");
  if (kind == ProfileKind::kResident) {
    tables.describe(*profile.add_sample_type(), "resident_objects", "count");
    tables.describe(*profile.add_sample_type(), "resident_space", "bytes");
    profile.set_default_sample_type(tables.intern("resident_space"));
    profile.set_period(kPageBytes * PAGE_GROUP);
    return;
  }
  tables.describe(*profile.add_sample_type(), "alloc_objects", "count");
  tables.describe(*profile.add_sample_type(), "alloc_space", "bytes");
  tables.describe(*profile.add_sample_type(), "inuse_objects", "count");
  tables.describe(*profile.add_sample_type(), "inuse_space", "bytes");
  profile.set_default_sample_type(
      tables.intern(kind == ProfileKind::kHeap ? "inuse_space" : "alloc_space"));
  uint64_t period = 1;
  for (const SetProcess* process : processes) {
    period = std::max(period, process->facts.sample_bytes);
  }
  profile.set_period(static_cast<int64_t>(period));
}

}  // namespace

Result<std::string> write_live_profile(ProfileKind kind, const Selection& selection,
                                       const StackFigureSet& now, const StackFigureSet* before,
                                       proto::Effort effort) {
  const std::vector<const SetProcess*> processes = selected(now, selection);
  SampleSums sums(now);
  if (kind != ProfileKind::kResident) {
    add_allocated(now, selection, 1, sums);
    if (before != nullptr) subtract_allocated(selection, now, *before, sums);
  }
  for (const SetProcess* process : processes) {
    if (kind == ProfileKind::kResident) {
      sums.add(process->facts.owner, process->stacks, 1, 0, resident_pages);
    } else {
      sums.add(process->facts.owner, process->stacks, 1, 2, &StackFigures::live);
    }
  }
  if (before != nullptr) subtract_held(kind, selection, now, *before, sums);
  if (processes.empty() && sums.sums().empty()) {
    if (const Status any = selection.nothing_found(); !any) return fail(any.error());
  }

  const auto largest = std::ranges::max_element(processes, {}, [](const SetProcess* process) {
    return process->facts.row.anonymous_bytes();
  });
  LiveProfileWriter writer(processes.empty() ? "" : (*largest)->facts.row.executable());
  write_types(kind, processes, writer);
  std::vector<SampleSums::Sum>& all = sums.sums();
  for (size_t i = 0; i < all.size(); ++i) {
    if (i + 2 * kLookAhead < all.size()) {
      __builtin_prefetch(all[i + 2 * kLookAhead].stack);
      const auto& frames = all[i + kLookAhead].stack->frames;
      for (size_t frame = 0; frame < frames.size(); frame += 4) __builtin_prefetch(&frames[frame]);
    }
    SampleSums::Sum& sum = all[i];
    // A total falls only when it is no longer shown.
    if (kind != ProfileKind::kResident && sum.values[0] < 0) sum.values[0] = sum.values[1] = 0;
    if (sum.values != SampleSums::Values{}) writer.add(sum);
  }
  pprof::Profile& profile = writer.profile();
  const std::vector<std::string> caveats = caveats_of(kind, processes);
  for (const std::string& caveat : caveats) profile.add_comment(writer.tables().intern(caveat));
  profile.set_time_nanos(static_cast<int64_t>(now.unix_ns));
  if (before != nullptr) {
    profile.set_duration_nanos(static_cast<int64_t>(now.taken_ns - before->taken_ns));
  }
  return proto::gzip(writer.finish(), effort);
}

}  // namespace alloctrace::daemon
