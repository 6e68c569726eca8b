#pragma once

#include <map>
#include <vector>

#include "abi/recorder.h"
#include "sources/shm/code_map.h"

namespace alloctrace::shm {

// The unwind tables that one process has in its region. It only ever writes there.
class SharedTables {
 public:
  explicit SharedTables(recorder_region& region) : region_(region) {}

  // Shares the mapping's table once the questions about it have cost as much as copying it would.
  // The table must be ready.
  void count_question(const model::CodeMapping& mapping, uint64_t unloads);

  // After a scan: the tables of the mappings that are still there hold for `unloads` too.
  void renew(const CodeMap& code, uint64_t unloads);

 private:
  void share(const model::CodeMapping& mapping, uint64_t unloads);

  recorder_region& region_;
  std::vector<model::CodeMapping> shared_;  // as in the region
  size_t rows_used_ = 0;
  std::map<RuntimeAddress, size_t> questions_;  // by the start of their mapping
};

}  // namespace alloctrace::shm
