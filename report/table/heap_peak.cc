#include "report/table/heap_peak.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <span>
#include <tuple>

#include "proto/uint128.h"

namespace alloctrace::report {
namespace {

// The recorder's clock moves in such steps, so a shorter dip leaves no trace in a span's area.
constexpr uint64_t kShortestDipNs = 1'000'000;
// A heap that stays within one part in so many of its peak is taken to hold the peak's blocks.
constexpr Sum kNearPeakParts = 50;

// A level of one heap over a half-open range of time, or at an instant.
struct HeapLevel {
  uint64_t start_ns;
  uint64_t end_ns;
  Sum bytes;
};

struct HeapBounds {
  const proto::Process* process;
  Figures own_peak;
  std::vector<HeapLevel> floors;    // in order, without gaps
  std::vector<HeapLevel> ceilings;  // the same
  std::vector<HeapLevel> instants;  // the first is its own peak
};

void append_level(std::vector<HeapLevel>& levels, const HeapLevel& level) {
  if (level.start_ns >= level.end_ns) return;
  if (!levels.empty() && levels.back().bytes == level.bytes) {
    levels.back().end_ns = level.end_ns;
  } else {
    levels.push_back(level);
  }
}

HeapBounds bounds_of(const proto::Process& process) {
  HeapBounds bounds{&process, total_of(process, View::kPeak)};
  const auto capped = [&](Sum bytes) { return std::min(bytes, bounds.own_peak.bytes); };
  bounds.instants.push_back({process.peak_ns(), process.peak_ns(), bounds.own_peak.bytes});
  uint64_t start_ns = process.start_ns();
  Sum first = 0;
  for (const proto::TimelineSpan& span : process.timeline()) {
    const uint64_t end_ns = std::max(start_ns, span.end_ns());
    const uint64_t max_ns = std::clamp(span.max_live_ns(), start_ns, end_ns);
    const Sum last = capped(span.live_bytes());
    const Sum highest = std::max({first, last, capped(span.max_live_bytes())});
    // An area that falls short of the floor's shows a dip. It may have been anywhere in the span.
    const Sum floor_area = first * (max_ns - start_ns) + last * (end_ns - max_ns);
    const Sum missing = floor_area - std::min(floor_area, load(span.byte_nanoseconds()));
    const Sum dip = missing / std::clamp<uint64_t>((end_ns - start_ns) / 4, 1, kShortestDipNs);
    append_level(bounds.floors, {start_ns, max_ns, first - std::min(first, dip)});
    append_level(bounds.floors, {max_ns, end_ns, last - std::min(last, dip)});
    append_level(bounds.ceilings, {start_ns, end_ns, highest});
    if (highest > first || dip > 0) bounds.instants.push_back({max_ns, max_ns, highest});
    start_ns = end_ns;
    first = last;
  }
  if (process.timeline().empty())
    append_level(bounds.ceilings, {start_ns, process.end_ns(), bounds.own_peak.bytes});
  return bounds;
}

// At one time, what falls comes before an instant, and what rises after it. So memory that one
// process frees as another takes it is not counted twice.
struct LevelChange {
  enum Kind : uint8_t { kFall, kInstant, kRise };

  uint64_t time_ns;
  Kind kind;
  uint32_t heap;
  Sum bytes;
};

using HeapLevels = std::vector<HeapLevel> HeapBounds::*;

std::vector<LevelChange> changes_of(std::span<const HeapBounds> heaps, HeapLevels levels) {
  std::vector<LevelChange> changes;
  for (uint32_t heap = 0; heap < heaps.size(); ++heap) {
    Sum before = 0;
    const std::vector<HeapLevel>& own = heaps[heap].*levels;
    for (const HeapLevel& level : own) {
      const auto kind = level.bytes < before ? LevelChange::kFall : LevelChange::kRise;
      changes.push_back({level.start_ns, kind, heap, level.bytes});
      before = level.bytes;
    }
    if (!own.empty()) {
      // What still runs when the recording ends holds its memory at that last instant too.
      const bool runs_on = heaps[heap].process->fate() == proto::Process::FATE_RUNNING;
      const uint64_t end_ns = own.back().end_ns;
      changes.push_back(
          {end_ns + (runs_on && end_ns < UINT64_MAX ? 1 : 0), LevelChange::kFall, heap, 0});
    }
    for (const HeapLevel& instant : heaps[heap].instants)
      changes.push_back({instant.start_ns, LevelChange::kInstant, heap, instant.bytes});
  }
  std::ranges::stable_sort(changes, {}, [](const LevelChange& change) {
    return std::pair(change.time_ns, change.kind);
  });
  return changes;
}

struct HighestSum {
  uint64_t time_ns = 0;
  Sum bytes = 0;
  std::vector<Sum> by_heap;
};

HighestSum highest_sum(std::span<const HeapBounds> heaps, HeapLevels levels) {
  const std::vector<LevelChange> changes = changes_of(heaps, levels);
  HighestSum highest{.by_heap = std::vector<Sum>(heaps.size())};
  std::vector<Sum> current(heaps.size());
  Sum total = 0;
  size_t taken = 0;
  for (size_t i = 0; i < changes.size(); ++i) {
    const LevelChange& change = changes[i];
    const Sum with_change = total - current[change.heap] + change.bytes;
    if (with_change > highest.bytes) {
      highest.time_ns = change.time_ns;
      highest.bytes = with_change;
      taken = i + 1;
    }
    if (change.kind == LevelChange::kInstant) continue;
    current[change.heap] = change.bytes;
    total = with_change;
  }
  for (size_t i = 0; i < taken; ++i) {
    if (changes[i].kind != LevelChange::kInstant || i + 1 == taken)
      highest.by_heap[changes[i].heap] = changes[i].bytes;
  }
  return highest;
}

// Whether the heap, which held `bytes` at `time_ns`, was near its own peak all the way between.
bool stayed_near_peak(const HeapBounds& heap, uint64_t time_ns, Sum bytes) {
  const Sum least = heap.own_peak.bytes - heap.own_peak.bytes / kNearPeakParts;
  const uint64_t from_ns = std::min(time_ns, heap.process->peak_ns());
  const uint64_t to_ns = std::max(time_ns, heap.process->peak_ns());
  return bytes >= least && std::ranges::none_of(heap.floors, [&](const HeapLevel& floor) {
           return floor.bytes < least &&
                  std::max(floor.start_ns, from_ns) < std::min(floor.end_ns, to_ns);
         });
}

using BytesByStack = absl::flat_hash_map<uint32_t, Sum>;

// A span has only each stack's mean. The least of three in a row leaves out what came or went.
BytesByStack held_around(const proto::Process& process, uint64_t time_ns) {
  const auto& spans = process.timeline();
  const auto at = static_cast<int>(
      std::ranges::lower_bound(spans, time_ns, {}, &proto::TimelineSpan::end_ns) - spans.begin());
  std::optional<BytesByStack> held;
  for (int i = std::max(at - 1, 0); i <= at + 1 && i < spans.size(); ++i) {
    const uint64_t start_ns = i == 0 ? process.start_ns() : spans[i - 1].end_ns();
    if (spans[i].end_ns() <= start_ns) continue;
    BytesByStack means;
    for (const proto::TimelineSpan::Band& band : spans[i].bands())
      means[band.stack()] += load(band.byte_nanoseconds()) / (spans[i].end_ns() - start_ns);
    if (held) {
      for (auto& [stack, mean] : means) mean = std::min(mean, (*held)[stack]);
    }
    held = std::move(means);
  }
  return std::move(held).value_or(BytesByStack());
}

// `like` gives the size of a block.
void add_peak_usage(HeapPeak::Share& share, uint32_t stack, Sum bytes, const Figures& like) {
  const auto narrowed = [](Sum value) {
    return static_cast<uint64_t>(std::min<Sum>(value, UINT64_MAX));
  };
  const Sum count = Sum{narrowed(bytes)} * narrowed(like.count) / std::max<Sum>(like.bytes, 1);
  proto::Usage& usage = share.usage.emplace_back();
  usage.set_stack(stack);
  usage.mutable_peak()->set_bytes(narrowed(bytes));
  usage.mutable_peak()->set_count(narrowed(std::max<Sum>(count, 1)));
  share.figures += figures_of(*share.process, usage, View::kPeak);
}

HeapPeak::Share share_at(const HeapBounds& heap, uint64_t time_ns, Sum bytes) {
  const proto::Process& process = *heap.process;
  const bool is_near = stayed_near_peak(heap, time_ns, bytes);
  if (is_near && bytes == heap.own_peak.bytes) return {&process, heap.own_peak, true};

  struct Held {
    uint32_t stack;
    Sum bytes;
    Figures like;
  };
  std::vector<Held> stacks;
  BytesByStack around = is_near ? BytesByStack() : held_around(process, time_ns);
  for (const proto::Usage& usage : process.usage()) {
    const Figures at_peak = figures_of(process, usage, View::kPeak);
    const Sum held = is_near                          ? at_peak.bytes
                     : around.contains(usage.stack()) ? around[usage.stack()]
                                                      : 0;
    if (held == 0) continue;
    stacks.push_back({usage.stack(), held,
                      at_peak.bytes > 0 ? at_peak : figures_of(process, usage, View::kAllocated)});
  }
  std::ranges::stable_sort(stacks, std::greater(), &Held::bytes);
  HeapPeak::Share share{&process};
  for (const Held& held : stacks) {
    if (share.figures.bytes == bytes) break;
    add_peak_usage(share, held.stack, std::min(held.bytes, bytes - share.figures.bytes), held.like);
  }
  if (share.figures.bytes < bytes)
    add_peak_usage(share, HeapPeak::kUnknownStack, bytes - share.figures.bytes, heap.own_peak);
  return share;
}

}  // namespace

Figures HeapPeak::share_of(const proto::Process& process) const {
  const auto found = std::ranges::find(shares, &process, &Share::process);
  return found == shares.end() ? Figures{} : found->figures;
}

HeapPeak find_heap_peak(const Processes& processes) {
  const Processes holders = those_that(summed_in(processes, View::kPeak), [](const auto& process) {
    return !is_empty({&process}, View::kPeak);
  });
  if (holders.empty()) return {};
  if (holders.size() == 1) {
    const Figures own = total_of(*holders[0], View::kPeak);
    return {holders[0]->peak_ns(), own, own.bytes, 0, {{holders[0], own, true}}};
  }
  std::vector<HeapBounds> heaps;
  heaps.reserve(holders.size());
  for (const proto::Process* process : holders) heaps.push_back(bounds_of(*process));
  const HighestSum seen = highest_sum(heaps, &HeapBounds::floors);
  HeapPeak peak{
      .time_ns = seen.time_ns,
      .at_most_bytes = std::max(seen.bytes, highest_sum(heaps, &HeapBounds::ceilings).bytes)};
  for (size_t i = 0; i < heaps.size(); ++i) {
    if (seen.by_heap[i] == 0) continue;
    const HeapPeak::Share& share =
        peak.shares.emplace_back(share_at(heaps[i], seen.time_ns, seen.by_heap[i]));
    peak.figures += share.figures;
    if (!share.usage.empty() && share.usage.back().stack() == HeapPeak::kUnknownStack)
      peak.unknown_stack_bytes += share.usage.back().peak().bytes();
  }
  std::ranges::stable_sort(peak.shares, std::greater(),
                           [](const HeapPeak::Share& share) { return share.figures.bytes; });
  return peak;
}

}  // namespace alloctrace::report
