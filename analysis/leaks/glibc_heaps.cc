#include "analysis/leaks/glibc_heaps.h"

#include "base/addresses.h"

namespace alloctrace::leaks {
namespace {

// glibc's struct malloc_state, as offsets from its array of bins. A bin is a pair of links that
// poses as a chunk, so an empty one points two words before itself.
constexpr uint64_t kBinBytes = 2 * kWordBytes;
constexpr uint64_t kBinCount = 127;
constexpr uint64_t kLinksInChunk = 2 * kWordBytes;
constexpr uint64_t kTopBeforeBins = 2 * kWordBytes;
constexpr uint64_t kFastBinsBeforeBins = kTopBeforeBins + 10 * kWordBytes;
constexpr uint64_t kSystemBytesAfterBins = kBinCount * kBinBytes + 5 * kWordBytes;
constexpr uint64_t kChunkFlags = 7;
constexpr uint64_t kArenaHeapBytes = uint64_t{64} << 20;  // and its alignment

bool is_bin(const ProcessMemory& memory, uint64_t address) {
  const uint64_t first = memory.word_at(address);
  return memory.word_at(first + kLinksInChunk + kWordBytes) == address - kLinksInChunk;
}

// No size belongs in the last bin, so it is always empty, and a word that is no link follows it.
std::vector<uint64_t> find_bins(ProcessMemory& memory, MemoryRange data) {
  std::vector<uint64_t> found;
  memory.for_each_piece(data, [&](uint64_t address, std::span<const uint64_t> words) {
    for (size_t i = 0; i < words.size(); ++i, address += kWordBytes) {
      if (words[i] != address - kLinksInChunk || is_bin(memory, address + kBinBytes)) continue;
      uint64_t count = 0;
      while (count < kBinCount && is_bin(memory, address - count * kBinBytes)) ++count;
      if (count == kBinCount) found.push_back(address - (kBinCount - 1) * kBinBytes);
    }
  });
  return found;
}

// The program's own use of brk before malloc's, a static program's TLS for one, stays a root.
void add_main_arena(const ProcessMemory& memory, uint64_t bins, GlibcHeaps& heaps) {
  heaps.ranges.push_back({bins - kFastBinsBeforeBins, bins + kBinCount * kBinBytes});
  const uint64_t system_bytes = memory.word_at(bins + kSystemBytesAfterBins);
  if (system_bytes == 0) return;
  const uint64_t top = memory.word_at(bins - kTopBeforeBins);
  const uint64_t end = top + (memory.word_at(top + kWordBytes) & ~kChunkFlags);
  const Mapping* holder = memory.mapping_at(top);
  if (holder != nullptr && holder->path == "[heap]" && system_bytes < end) {
    heaps.ranges.push_back({end - system_bytes, end});
    return;
  }
  heaps.complete = false;
  for (const Mapping& mapping : memory.mappings()) {
    if (mapping.path == "[heap]") heaps.ranges.push_back(mapping.range);
  }
}

// Each begins with a heap_info: its arena, the heap before, its size and its writable size. An
// arena lies just after the heap_info of its first heap.
void add_arena_heaps(const ProcessMemory& memory, MemoryRange mapping, GlibcHeaps& heaps) {
  const uint64_t first = (mapping.start + kArenaHeapBytes - 1) & ~(kArenaHeapBytes - 1);
  for (uint64_t heap = first; heap < mapping.end; heap += kArenaHeapBytes) {
    const uint64_t arena = memory.word_at(heap);
    const uint64_t bytes = memory.word_at(heap + 2 * kWordBytes);
    const uint64_t writable = memory.word_at(heap + 3 * kWordBytes);
    const bool names_an_arena = arena != 0 && arena % kArenaHeapBytes < kPageBytes &&
                                memory.word_at(round_down_to_page(arena)) == arena;
    if (names_an_arena && bytes != 0 && bytes <= writable && writable <= kArenaHeapBytes) {
      heaps.ranges.push_back({heap, heap + writable});
    }
  }
}

}  // namespace

GlibcHeaps find_glibc_heaps(ProcessMemory& memory) {
  GlibcHeaps heaps;
  for (const Mapping& mapping : memory.mappings()) {
    if (!mapping.writable || !mapping.populated) continue;
    if (mapping.is_file()) {
      for (const uint64_t bins : find_bins(memory, mapping.range)) {
        add_main_arena(memory, bins, heaps);
      }
    } else {
      add_arena_heaps(memory, mapping.range, heaps);
    }
  }
  return heaps;
}

}  // namespace alloctrace::leaks
