#include "model/heap_errors.h"

#include "base/units.h"

namespace alloctrace::model {

using proto::MemoryError;

static_assert(int{HEAP_UNINITIALISED_OUTPUT} == MemoryError::KIND_UNINITIALISED_OUTPUT &&
              int{FOUND_AT_CRASH} == MemoryError::FOUND_AT_CRASH &&
              BY_NEW_ARRAY + 1 == MemoryError::FAMILY_NEW_ARRAY);

bool HeapErrors::add(const heap_error& error, const KeptStacks& stacks) {
  if (error.kind == HEAP_CRASH_CHECKED) return was_checked_at_crash_ = true;
  if (error.kind == 0 || error.kind > HEAP_UNINITIALISED_OUTPUT || error.moment > FOUND_AT_CRASH ||
      std::max(error.allocated_by, error.freed_by) >= HEAP_FAMILIES) {
    return false;
  }
  // A stack gets a new key each time that it is sent.
  const auto identity = [&](uint32_t key) {
    const auto found = stacks.find(key);
    return found != stacks.end() ? found->second : uint64_t{1} << 32 | key;
  };
  // The call that pushes a block out of the quarantine has nothing to do with it.
  const uint64_t seen = error.moment == FOUND_AFTER_QUARANTINE ? 0 : identity(error.seen);
  const std::array key{uint64_t{error.kind} << 8 | error.moment, seen, identity(error.allocated),
                       identity(error.freed)};
  if (errors_.size() == kMaxErrors && !places_.contains(key)) return is_full_ = true;
  const auto [place, added] = places_.try_emplace(key, errors_.size());
  if (added) errors_.push_back({error});
  ++errors_[place->second].count;
  return true;
}

void HeapErrors::write(const KeptStacks& stacks, StackId first_stack,
                       proto::Process& process) const {
  for (const auto& [first, count] : errors_) {
    MemoryError& error = *process.mutable_error_check()->add_errors();
    error.set_kind(static_cast<MemoryError::Kind>(first.kind));
    error.set_found(static_cast<MemoryError::Found>(first.moment));
    error.set_count(count);
    if (stacks.contains(first.seen)) error.set_stack(first_stack + stacks.at(first.seen));
    if (stacks.contains(first.allocated))
      error.set_allocation_stack(first_stack + stacks.at(first.allocated));
    if (stacks.contains(first.freed)) error.set_free_stack(first_stack + stacks.at(first.freed));
    if (first.block_bytes != UNKNOWN_BLOCK) error.set_block_bytes(first.block_bytes);
    error.set_offset(first.offset);
    error.set_bytes(first.bytes);
    if (first.kind != HEAP_MISMATCHED_FREE) continue;
    error.set_allocated_by(static_cast<MemoryError::Family>(first.allocated_by + 1));
    error.set_freed_by(static_cast<MemoryError::Family>(first.freed_by + 1));
  }
  if (was_checked_at_crash_) process.mutable_error_check()->set_checked_at_crash(true);
  if (is_full_) {
    process.mutable_error_check()->set_problem("only its first " + format_count(kMaxErrors) +
                                               " errors were kept");
  }
}

}  // namespace alloctrace::model
