// The errors that the checkers of one run have found; abi/heap_errors.h has the overview.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <array>
#include <vector>

#include "abi/heap_errors.h"
#include "model/stack_table.h"

namespace alloctrace::model {

using KeptStacks = absl::flat_hash_map<uint32_t, StackId>;  // by key

// Of one image. A key may come from an ancestor, and be kept only after the error has been heard
// of.
class HeapErrors {
 public:
  static constexpr size_t kMaxErrors = 10'000;

  // False if it makes no sense.
  bool add(const heap_error& error, const KeptStacks& stacks);
  void write(const KeptStacks& stacks, StackId first_stack, proto::Process& process) const;

 private:
  struct Counted {
    heap_error first;
    uint64_t count = 0;
  };

  std::vector<Counted> errors_;
  absl::flat_hash_map<std::array<uint64_t, 4>, size_t> places_;
  bool is_full_ = false;
  bool was_checked_at_crash_ = false;
};

}  // namespace alloctrace::model
