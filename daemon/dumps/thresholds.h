// The size, growth, limit and pressure triggers, which dump a living process.
// Nothing here reads a clock or the system.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "abi/deaths.h"
#include "daemon/dumps/settings.h"
#include "engine/deaths/cgroup_use.h"

namespace alloctrace::daemon {

struct MemoryUsageSample {
  uint64_t time_ns = 0;
  std::span<const memory_facts> processes;
  uint64_t max_map_count = 0;
  std::optional<uint64_t> stalled_ns;  // since boot, in which some task waited for memory
};

struct Alarm {
  proto::Postmortem::Cause cause{};
  uint32_t pid = 0;
  std::string detail;
  uint64_t cgroup_id = 0;  // whose limit is near
};

// A threshold fires once when it is passed, and again only after the figure has fallen well below
// it.
class Thresholds {
 public:
  std::vector<Alarm> check(const MemoryUsageSample& sample, const DumpSettings& settings);

  // Whether the latest check found a figure within a fifth of a threshold that has yet to fire.
  bool is_close() const { return is_close_; }

 private:
  struct Point {
    uint64_t time_ns;
    uint64_t amount;
  };
  using Subject = std::pair<proto::Postmortem::Cause, uint64_t>;  // an image or a cgroup

  // `level` is 1 at the threshold.
  bool passes(Subject subject, double level);

  void check_process(const memory_facts& process, const MemoryUsageSample& sample,
                     const DumpSettings& settings);
  void check_growth(const MemoryUsageSample& sample, const DumpSettings& settings);
  void check_cgroups(const MemoryUsageSample& sample, const DumpSettings& settings);
  void check_pressure(const MemoryUsageSample& sample, const DumpSettings& settings);

  std::vector<Alarm> alarms_;
  bool is_close_ = false;
  std::set<Subject> fired_, fired_before_;
  std::map<uint32_t, std::vector<Point>> lows_;  // by image; each is later and larger
  std::deque<Point> stalls_;
};

}  // namespace alloctrace::daemon
