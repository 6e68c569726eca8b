#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "analysis/leaks/exit_scans.h"
#include "analysis/leaks/suppression_file.h"
#include "proto/recording.pb.h"

namespace alloctrace::leaks {

struct LeakTotals {
  uint64_t lost_bytes = 0;  // definitely and indirectly, after suppressions
  uint64_t lost_blocks = 0;
  std::vector<std::string> failures;  // why there may be more: what was not, or not wholly, checked
};

// Fills in the leak classes and each process's LeakScan. The recording has been named.
LeakTotals record_leaks(Scans scans, const Suppressions& suppressions, proto::Recording& recording);

}  // namespace alloctrace::leaks
