#include "report/warnings.h"

#include <algorithm>
#include <map>

#include "base/text.h"
#include "base/units.h"
#include "report/phrases.h"

namespace alloctrace::report {
namespace {

using proto::Allocator;
using proto::Process;

std::string describe_allocator(const Allocator& allocator) {
  if (allocator.path().empty()) return allocator.name();
  return fmt::format("{} ({})", allocator.name(), base_name(allocator.path()));
}

// A recording of a build has thousands of processes, so those with the same trouble share a
// sentence.
struct Trouble {
  const Allocator* allocator = nullptr;
  Processes processes;
  uint64_t late_ns = 0;
};

template <class Matches>
std::vector<Trouble> find_troubles(const Processes& processes, Matches matches) {
  std::vector<Trouble> troubles;
  std::map<std::pair<Allocator::Kind, std::string_view>, size_t> known;
  for (const Process* process : processes) {
    for (const Allocator& allocator : process->allocators()) {
      if (!matches(allocator)) continue;
      const auto [entry, added] =
          known.try_emplace({allocator.kind(), allocator.problem()}, troubles.size());
      if (added) troubles.push_back({.allocator = &allocator});
      Trouble& trouble = troubles[entry->second];
      if (trouble.processes.empty() || trouble.processes.back() != process) {
        trouble.processes.push_back(process);
      }
      trouble.late_ns = std::max(trouble.late_ns, allocator.late_ns());
    }
  }
  return troubles;
}

void add_allocator_warnings(const Processes& processes, std::vector<Warning>& warnings) {
  for (const Trouble& trouble : find_troubles(processes, [](auto& a) { return !a.covered(); })) {
    const std::string who = describe_all(trouble.processes);
    if (trouble.allocator->kind() == proto::Allocator::KIND_GO) {
      warnings.push_back(
          {"go_heap",
           fmt::format("The Go heap of {} is seen only as mappings and pages (--view mapped "
                       "or resident), not object by object.",
                       who)});
      continue;
    }
    warnings.push_back(
        {"allocator_not_covered",
         fmt::format("{} is not covered in {}{}. Its blocks are missing from the heap views; "
                     "--view mapped shows what it took from the kernel.",
                     describe_allocator(*trouble.allocator), who,
                     because(trouble.allocator->problem()))});
  }

  Processes without;
  for (const Process* process : processes) {
    if (process->allocators().empty()) without.push_back(process);
  }
  if (!without.empty()) {
    warnings.push_back(
        {"no_allocator",
         fmt::format("No supported allocator was found in {}, so only mappings are seen there "
                     "(--view mapped). A stripped static program looks like this.",
                     describe_all(without))});
  }

  for (const Trouble& trouble :
       find_troubles(processes, [](auto& a) { return a.covered() && !a.problem().empty(); })) {
    warnings.push_back(
        {"allocator_partly_covered",
         fmt::format("{} is only partly covered in {}{}.", describe_allocator(*trouble.allocator),
                     describe_all(trouble.processes), because(trouble.allocator->problem()))});
  }
  for (const Trouble& trouble :
       find_troubles(processes, [](auto& a) { return a.covered() && a.late_ns() > 0; })) {
    warnings.push_back(
        {"probes_late",
         fmt::format("The probes on {} went in up to {} late in {}; earlier calls are missing.",
                     describe_allocator(*trouble.allocator), format_duration(trouble.late_ns),
                     describe_all(trouble.processes))});
  }
}

bool has_stack_past_limit(const proto::Recording& recording, const Processes& processes) {
  const auto is_overflow = [](auto& stack) { return stack.end() == proto::Stack::END_TABLE_FULL; };
  if (std::ranges::none_of(recording.stacks(), is_overflow)) return false;
  return std::ranges::any_of(processes, [&](const Process* process) {
    return std::ranges::any_of(process->usage(), [&](const proto::Usage& usage) {
      return is_overflow(recording.stacks(usage.stack()));
    });
  });
}

void add_loss_warnings(const proto::Recording& recording, const Processes& processes,
                       std::vector<Warning>& warnings) {
  const auto add = [&](std::string_view kind, uint64_t count, std::string_view noun,
                       fmt::format_string<std::string> sentence, const char* advice = "") {
    if (count > 0) warnings.push_back({kind, fmt::format(sentence, counted(count, noun)) + advice});
  };
  const bool by_agent = recording.origin() == proto::Recording::ORIGIN_AGENT;
  const proto::Losses& losses = recording.losses();
  add("events_lost", lost_events(recording, processes), "event",
      "The tracer lost {}, so any figure may be wrong. A block shown as live may have been freed: "
      "do not take it for a leak.",
      by_agent ? " Raise buffer_bytes in the daemon's config."
               : " --sample-bytes lowers the load.");
  add("processes_lost", losses.processes(), "process",
      "The tracer could not follow {}, whose memory is missing.");
  add("blocks_lost", losses.blocks(), "allocation",
      "The ledger was full and left out {}, so the figures are too low.",
      by_agent ? " Raise memory_cap or sample_bytes in the daemon's config."
               : " --sample-bytes keeps fewer blocks.");
  add("side_band_lost", losses.side_band_records(), "record",
      "The tracer lost {} of code being mapped. The totals hold, but some frames may be unnamed "
      "or misnamed.");
  if (has_stack_past_limit(recording, processes)) {
    warnings.push_back(
        {"stack_limit",
         by_agent ? "The agent keeps only so many stacks, by max_stacks and memory_cap. "
                    "The totals hold, but some stacks are counted together as [truncated]."
                  : "The limit on distinct stacks was reached. The totals hold, but later "
                    "stacks are counted together as [truncated]."});
  }
}
}  // namespace

std::vector<Warning> find_warnings(const proto::Recording& recording, const Processes& processes) {
  std::vector<Warning> warnings;
  // Where the agent's probes are out, the heap window says why.
  Processes probed = processes;
  std::erase_if(probed, [](const Process* p) { return lacks_heap(*p) || heap_age_ns(*p); });
  add_allocator_warnings(probed, warnings);
  if (recording.ending() == proto::Recording::ENDING_OVER_BUDGET) {
    warnings.push_back({"over_budget",
                        "The capture was ended early because it slowed its target by more than the "
                        "daemon's budget allows. Root's captures have no budget."});
  }
  add_loss_warnings(recording, processes, warnings);
  for (Warning& warning : warnings) warning.message = printable(warning.message);
  return warnings;
}

uint64_t lost_events(const proto::Recording& recording, const Processes& processes) {
  Sum attributed = 0;
  Sum selected = 0;
  for (const Process& process : recording.processes()) attributed += process.lost_events();
  for (const Process* process : processes) selected += process->lost_events();
  // A loss that is charged to no process may be anyone's.
  const Sum all = recording.losses().events();
  return static_cast<uint64_t>(
      std::min<Sum>(selected + (all - std::min(all, attributed)), UINT64_MAX));
}

}  // namespace alloctrace::report
