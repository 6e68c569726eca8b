#include "model/address_spaces.h"

#include <absl/hash/hash.h>

namespace alloctrace::model {

std::optional<CodePosition> AddressSpace::locate(RuntimeAddress address) const {
  const auto* range = ranges_.find(address);
  if (range == nullptr) return std::nullopt;
  return CodePosition{&range->value.code, {address.value + range->value.offset_minus_address}};
}

std::vector<CodeRef> AddressSpace::code() const {
  std::vector<CodeRef> all;
  absl::flat_hash_set<const Code*> seen;
  ranges_.for_each([&](const auto& range) {
    if (seen.insert(range.value.code.get()).second) all.push_back(range.value.code);
  });
  return all;
}

void AddressSpace::map(const CodeMapping& mapping) {
  ranges_.assign(mapping.start, mapping.end,
                 {mapping.code, mapping.offset.value - mapping.start.value});
  if (!executable_ && mapping.code->kind == proto::Module::KIND_FILE) executable_ = mapping.code;
  version_ = absl::HashOf(version_, mapping.start.value, mapping.end.value, mapping.offset.value,
                          mapping.code.get(), mapping.code->key);
}

void AddressSpaces::add_thread(uint32_t pid, uint32_t thread) {
  spaces_[pid].threads_.insert(thread);
}

void AddressSpaces::fork(uint32_t parent_pid, uint32_t child_pid) {
  AddressSpace copy = of(parent_pid);
  copy.threads_ = {child_pid};
  spaces_[child_pid] = std::move(copy);
}

void AddressSpaces::exec(uint32_t pid) {
  AddressSpace& space = spaces_[pid] = AddressSpace();
  space.threads_ = {pid};
}

void AddressSpaces::exit_thread(uint32_t pid, uint32_t thread) {
  const auto found = spaces_.find(pid);
  if (found == spaces_.end()) return;
  auto& threads = found->second.threads_;
  if (threads.erase(thread) != 0 && threads.empty()) spaces_.erase(found);
}

void AddressSpaces::forget(uint32_t pid) { spaces_.erase(pid); }

const AddressSpace& AddressSpaces::of(uint32_t pid) const {
  static const AddressSpace kEmpty;
  const auto found = spaces_.find(pid);
  return found == spaces_.end() ? kEmpty : found->second;
}

}  // namespace alloctrace::model
