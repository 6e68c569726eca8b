#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <span>

#include "abi/deaths.h"

namespace alloctrace::engine {

// Anonymous memory, in RAM or in swap.
inline uint64_t anonymous_and_swap_bytes(const memory_facts& process) {
  return process.anonymous_bytes + process.swap_bytes;
}

inline std::span<const cgroup_limit> limits_of(const memory_facts& process) {
  return {process.cgroup_limits, std::min<size_t>(process.cgroup_limit_count, MAX_CGROUP_LIMITS)};
}

// A cgroup that reads files is always at its limit, with page cache that it can drop. So this
// counts what its processes hold, which forked ones count twice, up to the cgroup's own figure.
struct CgroupUse {
  uint64_t held_bytes() const {
    return std::min<uint64_t>(anonymous_bytes + shared_bytes, limit.usage_bytes);
  }

  cgroup_limit limit{};
  uint64_t anonymous_bytes = 0;
  uint64_t shared_bytes = 0;  // the most of any one, since a database's all map the same
  const memory_facts* largest = nullptr;
};

// Of each cgroup that limits one of `processes`, by its ID.
inline std::map<uint64_t, CgroupUse> use_of_cgroups(std::span<const memory_facts> processes) {
  std::map<uint64_t, CgroupUse> groups;
  for (const memory_facts& process : processes) {
    for (const cgroup_limit& limit : limits_of(process)) {
      CgroupUse& group = groups[limit.id];
      group.limit = limit;
      group.anonymous_bytes += process.anonymous_bytes;
      group.shared_bytes = std::max<uint64_t>(group.shared_bytes, process.shared_bytes);
      if (!group.largest ||
          anonymous_and_swap_bytes(process) > anonymous_and_swap_bytes(*group.largest))
        group.largest = &process;
    }
  }
  return groups;
}

}  // namespace alloctrace::engine
