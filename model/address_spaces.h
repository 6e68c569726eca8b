// Which code each traced process has at which address, as that changes over time.
//
// A stack arrives as runtime addresses, which mean something only in one process at one moment.
// Ingest applies the kernel's mmap, fork and exec records here in order of time, interleaved with
// the allocation events. So when a stack is looked up, this is the address space that it was taken
// in, and each frame can be fixed for good as a file and an offset (stack_table.h):
//
//   time  event                                  code at 0x7000..0x9000   0x7010 resolves to
//    1    dlopen maps a.so from offset 0x1000    a.so
//    2    malloc from 0x7010                     a.so                     a.so + 0x1010
//    3    dlclose (the kernel sends no record)   a.so
//    4    dlopen maps b.so from offset 0x2000    b.so
//    5    malloc from 0x7010                     b.so                     b.so + 0x2010
//
// No old state is kept: the block from time 2 still names a.so, because its stack holds that file.
// Unmapping needs no record, since unmapped code cannot be on a stack and the next mapping at its
// address replaces it. A fork copies the parent's address space, an exec empties it, and the exit
// of the last thread removes it.
//
// The exception is a file whose place is taken by memory that may be a copy of it. It is kept as
// that memory's original, and comes back once the bytes have been found to agree.
#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include <optional>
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
  void map(const CodeMapping& mapping);

  std::optional<CodePosition> locate(RuntimeAddress address) const;
  std::optional<CodePosition> locate_original(RuntimeAddress address) const;
  bool is_mapped_from_file(RuntimeAddress address) const;

  // Each once. The first leaves out a file that is there only as a copy.
  std::vector<CodeRef> code() const { return list_code(false); }
  std::vector<CodeRef> code_with_copies() const { return list_code(true); }

  std::vector<CodeMapping> mappings() const;

  // The first file mapped after the exec.
  const CodeRef& executable() const { return executable_; }

  // Differs between any two address spaces that could locate an address differently.
  uint64_t version() const { return version_; }

 private:
  friend class AddressSpaces;

  struct Source {
    CodeRef code;
    uint64_t offset_minus_address;  // holds for every fragment when the range is split
    CodeOrigin origin;
  };

  std::vector<CodeRef> list_code(bool with_copies) const;

  RangeMap<Source> ranges_;
  RangeMap<Source> originals_;
  CodeRef executable_;
  uint64_t version_ = 0;
  absl::flat_hash_set<uint32_t> threads_;
};

class AddressSpaces {
 public:
  void map(uint32_t pid, const CodeMapping& mapping) { spaces_[pid].map(mapping); }
  // For mremap, which has no record of its own.
  void move(uint32_t pid, RuntimeAddress from, AddressRange to);
  // `memory` is a copy of the original at `address`, as far as that reaches.
  void restore_original(uint32_t pid, AddressRange memory, RuntimeAddress address);
  void add_thread(uint32_t pid, uint32_t thread);
  void fork(uint32_t parent_pid, uint32_t child_pid);
  void exec(uint32_t pid);
  void exit_thread(uint32_t pid, uint32_t thread);  // the last one removes the address space
  void forget(uint32_t pid);

  // An empty one for an unknown process.
  const AddressSpace& of(uint32_t pid) const;

 private:
  absl::flat_hash_map<uint32_t, AddressSpace> spaces_;
};

}  // namespace alloctrace::model
