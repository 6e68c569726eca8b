#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "proto/recording.pb.h"
#include "report/report.h"

namespace alloctrace::testing {

struct Workload {
  uint32_t seed = 0;
  uint64_t duration_ns = 0;
  uint64_t largest_block = 0;
  size_t calls = 0;
  size_t stacks = 0;
  uint32_t processes = 1;  // all but the first start late and end early
};

// A random program, played through the daemon's model, beside sums that share no code with it.
struct ReplayedRun {
  struct Block {
    std::string stack;  // folded
    uint32_t pid = 0;
    uint64_t bytes = 0;
    uint64_t start_ns = 0;
    uint64_t end_ns = 0;  // for one that was never freed, the end of its process
    bool freed = false;
    bool temporary = false;
    bool at_peak = false;
  };

  static constexpr uint32_t kFirstPid = 100;

  proto::Recording recording;
  std::vector<Block> blocks;

  // By folded stack, for a view of the heap. Spacetime is in byte-nanoseconds.
  std::map<std::string, __uint128_t> exact_sums(report::View view,
                                                std::optional<uint32_t> pid) const;
};

ReplayedRun replay(const Workload& workload);

}  // namespace alloctrace::testing
