#include "model/address_spaces.h"

#include <absl/hash/hash.h>

namespace alloctrace::model {

std::optional<CodePosition> AddressSpace::locate(RuntimeAddress address) const {
  const auto* range = ranges_.find(address);
  if (range == nullptr) return std::nullopt;
  return CodePosition{&range->value.code, {address.value + range->value.offset_minus_address}};
}

std::optional<CodePosition> AddressSpace::locate_original(RuntimeAddress address) const {
  const auto* range = originals_.find(address);
  if (range == nullptr) return std::nullopt;
  return CodePosition{&range->value.code, {address.value + range->value.offset_minus_address}};
}

bool AddressSpace::is_mapped_from_file(RuntimeAddress address) const {
  const auto* range = ranges_.find(address);
  return range != nullptr && range->value.origin == CodeOrigin::kMapped &&
         range->value.code->kind == proto::Module::KIND_FILE;
}

std::vector<CodeRef> AddressSpace::list_code(bool with_copies) const {
  std::vector<CodeRef> all;
  absl::flat_hash_set<const Code*> seen;
  ranges_.for_each([&](const auto& range) {
    const Source& source = range.value;
    if ((with_copies || source.origin != CodeOrigin::kCopy) &&
        seen.insert(source.code.get()).second)
      all.push_back(source.code);
  });
  return all;
}

std::vector<CodeMapping> AddressSpace::mappings() const {
  std::vector<CodeMapping> all;
  ranges_.for_each([&](const auto& range) {
    const Source& source = range.value;
    all.push_back({range.start,
                   range.end,
                   {range.start.value + source.offset_minus_address},
                   source.code,
                   source.origin});
  });
  return all;
}

void AddressSpace::map(const CodeMapping& mapping) {
  const Source source{mapping.code, mapping.offset.value - mapping.start.value, mapping.origin};
  if (mapping.origin == CodeOrigin::kMapped) {
    originals_.erase_if(mapping.start, mapping.end,
                        [](const auto&, uint64_t, int) { return true; });
  } else if (mapping.origin == CodeOrigin::kCopy) {
    originals_.assign(mapping.start, mapping.end, source);
  } else {
    ranges_.for_each_in({mapping.start, mapping.end}, [&](AddressRange part, const Source& old) {
      if (old.origin == CodeOrigin::kMapped && old.code->kind == proto::Module::KIND_FILE)
        originals_.assign(part.start, part.end, old);
    });
  }
  ranges_.assign(mapping.start, mapping.end, source);
  if (!executable_ && mapping.code->kind == proto::Module::KIND_FILE) executable_ = mapping.code;
  version_ = absl::HashOf(version_, mapping.start.value, mapping.end.value, mapping.offset.value,
                          mapping.code.get(), mapping.code->key);
}

// Most moves are of data, at addresses where code may once have been. Only one that lands on other
// code could give a frame a wrong name.
void AddressSpaces::move(uint32_t pid, RuntimeAddress from, AddressRange to) {
  const auto found = spaces_.find(pid);
  if (found == spaces_.end()) return;
  AddressSpace& space = found->second;
  const auto source = space.locate(from);
  bool covers_code = false;
  space.ranges_.for_each_in(to, [&](AddressRange, const auto&) { covers_code = true; });
  if (!source || !covers_code) return;
  const bool is_generated = (*source->code)->kind == proto::Module::KIND_ANONYMOUS;
  space.map({to.start, to.end, is_generated ? FileOffset{to.start.value} : source->offset,
             *source->code, CodeOrigin::kPerhapsCopy});
}

void AddressSpaces::restore_original(uint32_t pid, AddressRange memory, RuntimeAddress address) {
  const auto found = spaces_.find(pid);
  const auto* compared = found != spaces_.end() ? found->second.originals_.find(address) : nullptr;
  if (compared == nullptr) return;
  std::vector<CodeMapping> copies;
  found->second.originals_.for_each_in(memory, [&](AddressRange part, const auto& original) {
    if (original.code == compared->value.code &&
        original.offset_minus_address == compared->value.offset_minus_address) {
      copies.push_back({part.start,
                        part.end,
                        {part.start.value + original.offset_minus_address},
                        original.code,
                        CodeOrigin::kCopy});
    }
  });
  for (const CodeMapping& copy : copies) found->second.map(copy);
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
