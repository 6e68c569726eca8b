#include "engine/slowdown_meter.h"

#include <algorithm>
#include <cmath>

namespace alloctrace::engine {
namespace {

constexpr double kMemoryNs = 1e9;
constexpr double kLargestShare = 0.99;  // it is only an estimate, and the program does some work

}  // namespace

void SlowdownMeter::add(uint64_t elapsed_ns, uint64_t cpu_ns, uint64_t added_ns) {
  const auto elapsed = static_cast<double>(elapsed_ns);
  const auto cpu = static_cast<double>(cpu_ns);
  const double added = std::min(static_cast<double>(added_ns), kLargestShare * cpu);
  cpu_ns_ += cpu_ns;
  added_ns_ += static_cast<uint64_t>(added);
  const double kept = std::exp(-elapsed / kMemoryNs);
  recent_cpu_ns_ = recent_cpu_ns_ * kept + cpu;
  recent_added_ns_ = recent_added_ns_ * kept + added;
  if (!limit_) return;
  // A process that is starved of CPU runs in few periods, and the others must not make up for
  // those.
  const bool is_slight = recent_added_ns_ < kFreeShareOfCore * kMemoryNs;
  const double allowed =
      std::max((1 - 1 / *limit_) * cpu, is_slight ? kFreeShareOfCore * elapsed : 0);
  excess_ns_ = std::max(0.0, excess_ns_ + added - allowed);
}

void SlowdownMeter::start_afresh() {
  recent_cpu_ns_ = recent_added_ns_ = 0;
  excess_ns_ = 0;
}

double SlowdownMeter::recent_slowdown() const {
  return recent_cpu_ns_ > 0 ? recent_cpu_ns_ / (recent_cpu_ns_ - recent_added_ns_) : 1;
}

}  // namespace alloctrace::engine
