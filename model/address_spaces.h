#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include <optional>
#include <span>
#include <vector>

#include "model/events.h"
#include "model/range_map.h"

namespace alloctrace::model {

struct CodePosition {
  const CodeRef* code;  // valid until the address space changes
  FileOffset offset;
};

// The code of one process at one moment.
class AddressSpace {
 public:
  std::optional<CodePosition> locate(RuntimeAddress address) const;
  std::vector<CodeRef> code() const;  // each once

  // The first file mapped after the exec.
  const CodeRef& executable() const { return executable_; }

  // Differs between any two address spaces that could locate an address differently.
  uint64_t version() const { return version_; }

 private:
  friend class AddressSpaces;

  struct Source {
    CodeRef code;
    uint64_t offset_minus_address;  // holds for every fragment when the range is split
  };

  RangeMap<Source> ranges_;
  CodeRef executable_;
  uint64_t version_ = 0;
  absl::flat_hash_set<uint32_t> threads_;
};

// Every traced process's address space, kept current by side-band records in order of time. The
// kernel reports no unmapping: the newest mapping wins.
class AddressSpaces {
 public:
  void map(uint32_t pid, const CodeMapping& mapping);
  void add_thread(uint32_t pid, uint32_t thread);
  void fork(uint32_t parent_pid, uint32_t child_pid);
  void exec(uint32_t pid);
  void exit_thread(uint32_t pid, uint32_t thread);  // the last one takes the address space along
  void forget(uint32_t pid);

  // An empty one for an unknown process.
  const AddressSpace& of(uint32_t pid) const;
  size_t size() const { return spaces_.size(); }

 private:
  absl::flat_hash_map<uint32_t, AddressSpace> spaces_;
  uint64_t last_version_ = 0;
};

}  // namespace alloctrace::model
