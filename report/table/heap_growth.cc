#include "report/table/heap_growth.h"

#include <algorithm>

#include "proto/uint128.h"

namespace alloctrace::report {
namespace {

// The most that a stack can have held, as a mean over the span in which the growth began.
Sum held_before_growth(const proto::Process& process, const proto::Usage& usage) {
  const uint64_t since_ns = process.growth().since_ns();
  if (since_ns <= process.heap_window().start_ns()) return 0;
  const auto& spans = process.timeline();
  const auto span = std::ranges::upper_bound(spans, since_ns, {}, &proto::TimelineSpan::end_ns);
  if (span == spans.end()) return usage.live().bytes();
  const uint64_t start_ns = span == spans.begin() ? process.start_ns() : (span - 1)->end_ns();
  const Sum width_ns = span->end_ns() - std::min(span->end_ns() - 1, start_ns);
  Sum unlisted = load(span->byte_nanoseconds());
  for (const proto::TimelineSpan::Band& band : span->bands()) {
    if (band.stack() == usage.stack()) return load(band.byte_nanoseconds()) / width_ns;
    unlisted -= std::min(unlisted, load(band.byte_nanoseconds()));
  }
  if (!span->bands().empty())
    unlisted = std::min(unlisted, load(span->bands().rbegin()->byte_nanoseconds()));
  return unlisted / width_ns;
}

}  // namespace

const proto::Usage* find_growing_holder(const proto::Process& process) {
  if (lacks_heap(process) || heap_age_ns(process)) return nullptr;
  const proto::Usage* holder = nullptr;
  Sum most = 0;
  Sum all = 0;
  for (const proto::Usage& usage : process.usage()) {
    const Sum live = usage.live().bytes();
    const Sum grown = live == 0 ? 0 : live - std::min(live, held_before_growth(process, usage));
    all += grown;
    if (grown <= most) continue;
    most = grown;
    holder = &usage;
  }
  return static_cast<Change>(2 * all) >= grown_bytes({&process}) ? holder : nullptr;
}

const proto::Process* fastest_rising(const Processes& processes) {
  const Processes rising =
      those_that(processes, [](const proto::Process& one) { return one.growth().rising(); });
  const auto fastest = std::ranges::max_element(
      rising, {}, [](const proto::Process* one) { return one->growth().bytes_per_second(); });
  return fastest != rising.end() ? *fastest : nullptr;
}

}  // namespace alloctrace::report
