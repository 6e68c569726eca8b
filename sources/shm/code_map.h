#pragma once

#include <vector>

#include "engine/module_cache.h"

namespace alloctrace::shm {

// The code that one process had mapped when /proc was last read. It needs no perf records, and so
// no privileges.
class CodeMap {
 public:
  CodeMap(uint32_t pid, engine::ModuleCache& modules) : pid_(pid), modules_(modules) {}

  // Returns the mappings that are new.
  std::vector<model::CodeMapping> scan();
  uint64_t scanned_ns() const { return scanned_ns_; }

  const model::CodeMapping* find(RuntimeAddress address) const;
  std::vector<model::CodeRef> code() const;  // each once

 private:
  struct Entry {
    os::MappedCode found;
    model::CodeMapping mapping;
  };

  const Entry* entry_at(RuntimeAddress address) const;

  const uint32_t pid_;
  engine::ModuleCache& modules_;
  std::vector<Entry> entries_;  // by address
  uint64_t scanned_ns_ = 0;
};

}  // namespace alloctrace::shm
