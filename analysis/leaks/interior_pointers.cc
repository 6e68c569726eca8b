#include "analysis/leaks/interior_pointers.h"

#include <array>
#include <unordered_map>

namespace alloctrace::leaks {
namespace {

constexpr uint64_t kStringHeaderBytes = 3 * kWordBytes;  // length, capacity, references

class Vtables {
 public:
  explicit Vtables(const ProcessMemory& memory) : memory_(memory) {}

  bool contains(uint64_t address) {
    const Mapping* mapping = address % kWordBytes == 0 ? memory_.mapping_at(address) : nullptr;
    if (mapping == nullptr || !mapping->is_file() || !mapping->readable || mapping->writable) {
      return false;
    }
    const auto [known, added] = is_vtable_.try_emplace(address);
    if (added) known->second = begins_with_two_functions(address);
    return known->second;
  }

 private:
  bool begins_with_two_functions(uint64_t table) const {
    constexpr uint64_t kMaxSlots = 20;
    int functions = 0;
    for (uint64_t slot = 0; slot < kMaxSlots && functions < 2; ++slot) {
      const uint64_t function = memory_.word_at(table + slot * kWordBytes);
      if (function == 0) continue;
      const Mapping* code = memory_.mapping_at(function);
      if (code == nullptr || !code->is_file() || !code->executable) return false;
      ++functions;
    }
    return functions == 2;
  }

  const ProcessMemory& memory_;
  std::unordered_map<uint64_t, bool> is_vtable_;
};

}  // namespace

std::vector<uint64_t> find_owning_interior_pointers(ProcessMemory& memory,
                                                    std::span<const HeapBlock> blocks) {
  std::vector<uint64_t> interior_pointers;
  Vtables vtables(memory);
  for (const HeapBlock& block : blocks) {
    if (block.bytes <= kWordBytes || block.address % kWordBytes != 0) continue;
    std::array<uint64_t, 2> head{};
    memory.for_each_piece({block.address, block.address + std::min(block.bytes, sizeof head)},
                          [&](uint64_t address, std::span<const uint64_t> words) {
                            std::ranges::copy(words, &head[(address - block.address) / kWordBytes]);
                          });
    // A length is a count of one-byte elements.
    if (head[0] != 0 && (block.bytes - kWordBytes) % head[0] == 0) {
      interior_pointers.push_back(block.address + kWordBytes);
    }
    if (block.bytes > kStringHeaderBytes && head[1] == block.bytes - kStringHeaderBytes - 1 &&
        head[0] <= head[1]) {
      interior_pointers.push_back(block.address + kStringHeaderBytes);
    }
    if (!vtables.contains(head[0])) continue;
    memory.for_each_piece({block.address + kWordBytes, block.contents().end},
                          [&](uint64_t address, std::span<const uint64_t> words) {
                            for (const uint64_t word : words) {
                              if (vtables.contains(word)) interior_pointers.push_back(address);
                              address += kWordBytes;
                            }
                          });
  }
  return interior_pointers;
}

}  // namespace alloctrace::leaks
