#pragma once

#include <cstdint>
#include <optional>

namespace alloctrace::engine {

// By how much a capture slows one process, and whether that has passed a limit. A short burst does
// not: the excess must add up to kMostExcessNs, and a small share of a core is always allowed.
class SlowdownMeter {
 public:
  static constexpr double kMostExcessNs = 50e6;
  static constexpr double kFreeShareOfCore = 0.05;

  explicit SlowdownMeter(std::optional<double> limit) : limit_(limit) {}

  // For one period. `added_ns` is the capture's part of `cpu_ns`.
  void add(uint64_t elapsed_ns, uint64_t cpu_ns, uint64_t added_ns);

  bool is_past_limit() const { return excess_ns_ > kMostExcessNs; }
  // After a change that makes the capture cheaper.
  void start_afresh();

  double recent_slowdown() const;
  uint64_t cpu_ns() const { return cpu_ns_; }
  uint64_t added_ns() const { return added_ns_; }

 private:
  std::optional<double> limit_;
  uint64_t cpu_ns_ = 0;
  uint64_t added_ns_ = 0;
  double recent_cpu_ns_ = 0;
  double recent_added_ns_ = 0;
  double excess_ns_ = 0;
};

}  // namespace alloctrace::engine
