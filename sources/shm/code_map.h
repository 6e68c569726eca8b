#pragma once

#include <vector>

#include "engine/module_cache.h"

namespace alloctrace::shm {

// The code that one process had mapped when /proc was last read. It needs no perf records, and so
// no privileges.
class CodeMap {
 public:
  // `shared_inode` is that of a memfd which the image has mapped. A scan that does not find it is
  // of a later program, perhaps a setuid one, of which whoever asks must learn nothing.
  CodeMap(uint32_t pid, uint64_t shared_inode, engine::ModuleCache& modules)
      : pid_(pid), shared_inode_(shared_inode), modules_(modules) {}

  // These three return the mappings that are new.
  std::vector<model::CodeMapping> scan();
  // Where a whole scan is slow, this one looks only where the latest library is likely to be.
  std::vector<model::CodeMapping> scan_lowest();
  // For a child that cannot be scanned.
  std::vector<model::CodeMapping> inherit(const CodeMap& parent);
  uint64_t scanned_ns() const { return scanned_ns_; }
  uint64_t scan_took_ns() const { return scan_took_ns_; }

  const model::CodeMapping* find(RuntimeAddress address) const;
  std::vector<model::CodeMapping> mappings() const;
  std::vector<model::CodeRef> code() const;  // each once

 private:
  struct Entry {
    os::MappedCode found;
    model::CodeMapping mapping;
    std::vector<model::CodeMapping> copies;  // of files' text, inside `mapping`

    void append_to(std::vector<model::CodeMapping>& mappings) const;
  };

  const Entry* entry_at(RuntimeAddress address) const;
  // `mappings` are all that lie below `end`.
  std::vector<model::CodeMapping> replace_entries(std::vector<os::MappedCode> mappings,
                                                  RuntimeAddress end, uint64_t now_ns);

  const uint32_t pid_;
  const uint64_t shared_inode_;
  engine::ModuleCache& modules_;
  std::vector<Entry> entries_;  // by address
  uint64_t scanned_ns_ = 0;
  uint64_t scan_took_ns_ = 0;
  uint64_t initial_sp_ = 0;
};

}  // namespace alloctrace::shm
