#include "analysis/leaks/scan.h"

#include <algorithm>
#include <bit>
#include <map>
#include <set>
#include <tuple>

#include "analysis/leaks/glibc_heaps.h"
#include "analysis/leaks/pointer_graph.h"
#include "analysis/leaks/unused_stack.h"
#include "base/units.h"

namespace alloctrace::leaks {
namespace {

void add_unused_stacks(const ProcessMemory& memory, const EndedProcess& process,
                       std::vector<MemoryRange>& ranges) {
  std::set<uint64_t> in_use;
  for (const ThreadState& thread : process.threads) {
    in_use.insert(thread.thread_pointer);
    ranges.push_back(unused_stack(memory, thread));
    for (const MemoryRange gap : gaps_in_exit_frames(memory, thread)) ranges.push_back(gap);
  }
  for (const ThreadState& thread : process.finished_threads) {
    if (!in_use.contains(thread.thread_pointer)) ranges.push_back(unused_stack(memory, thread));
  }
}

// All data is a root, but for `excluded` and the blocks themselves.
void add_root_memory(ProcessMemory& memory, std::vector<MemoryRange> excluded,
                     std::span<const HeapBlock> blocks, PointerGraph& graph) {
  const ProcessMemory::Visit add = [&](uint64_t, auto words) { graph.add_roots(words); };
  const auto add_between_blocks = [&](MemoryRange range) {
    auto block = std::ranges::partition_point(
        blocks, [&](const HeapBlock& b) { return b.contents().end <= range.start; });
    for (; block != blocks.end() && block->address < range.end; ++block) {
      memory.for_each_piece({range.start, block->address}, add);
      range.start = block->contents().end;
    }
    memory.for_each_piece(range, add);
  };

  std::erase_if(excluded, [](MemoryRange range) { return range.empty(); });
  std::ranges::sort(excluded, {}, &MemoryRange::start);
  auto next = excluded.begin();
  uint64_t done = 0;
  for (const Mapping& mapping : memory.mappings()) {
    if (!mapping.holds_data()) continue;
    done = std::max(done, mapping.range.start);
    for (; next != excluded.end() && next->start < mapping.range.end; ++next) {
      if (done < next->start) add_between_blocks({done, next->start});
      done = std::max(done, next->end);
    }
    if (done < mapping.range.end) add_between_blocks({done, mapping.range.end});
  }
}

// A program may use all of malloc_usable_size(). jemalloc has four size classes to each doubling.
void add_slack_of_jemalloc(ProcessMemory& memory, std::span<const AddressRange> its_memory,
                           std::span<const HeapBlock> blocks, PointerGraph& graph) {
  constexpr uint64_t kQuantumBytes = 16;
  for (const AddressRange range : its_memory) {
    auto block = std::ranges::partition_point(
        blocks, [&](const HeapBlock& b) { return b.address < range.start.value; });
    for (; block != blocks.end() && block->address < range.end.value; ++block) {
      const uint64_t step = std::max(kQuantumBytes, std::bit_floor(block->bytes) / 4);
      uint64_t end = block->address + (block->bytes + step - 1) / step * step;
      if (block + 1 != blocks.end()) end = std::min(end, block[1].address);
      if (end <= block->contents().end) continue;
      memory.for_each_piece({block->contents().end & -sizeof(uint64_t), end},
                            [&](uint64_t, auto words) { graph.add_roots(words); });
    }
  }
}

std::vector<Finding> sum_by_stack(std::span<const HeapBlock> blocks,
                                  std::span<const PointerGraph::Classification> classes) {
  std::map<std::tuple<uint32_t, LeakClass, uint32_t>, size_t> places;
  std::vector<Finding> findings;
  for (size_t i = 0; i < blocks.size(); ++i) {
    const uint32_t stack = blocks[i].stack;
    if (stack == HeapBlock::kInherited) continue;
    LeakClass kind = classes[i].kind;
    uint32_t owner = kind == LeakClass::kIndirect ? blocks[classes[i].owner].stack : stack;
    if (owner == HeapBlock::kInherited) {
      // That block may well have been freed since the fork.
      kind = LeakClass::kDefinite;
      owner = stack;
    }
    const auto [place, added] = places.try_emplace({stack, kind, owner}, findings.size());
    if (added) findings.push_back({stack, kind, owner});
    findings[place->second].bytes += blocks[i].bytes;
    ++findings[place->second].count;
  }
  return findings;
}

}  // namespace

std::vector<HeapBlock> overlay_blocks(std::vector<HeapBlock> newer,
                                      const std::vector<HeapBlock>& older) {
  std::ranges::sort(newer, {}, &HeapBlock::address);
  const size_t count = newer.size();
  size_t next = 0;
  for (const HeapBlock& block : older) {
    while (next < count && newer[next].extent().end <= block.address) ++next;
    if (next == count || newer[next].address >= block.extent().end) newer.push_back(block);
  }
  std::ranges::inplace_merge(newer, newer.begin() + count, {}, &HeapBlock::address);
  return newer;
}

Result<Scan> scan_process(EndedProcess process) {
  if (process.blocks.empty()) return Scan();
  const std::vector<HeapBlock> blocks =
      overlay_blocks(std::move(process.blocks), process.inherited_blocks);
  if (blocks.size() > PointerGraph::kMaxBlocks) {
    return fail(ErrorKind::kLimit, "it has more than {} blocks",
                format_count(PointerGraph::kMaxBlocks));
  }
  auto memory = ProcessMemory::open(process.held_thread);
  if (!memory) return fail(memory.error());

  GlibcHeaps heaps = find_glibc_heaps(*memory);
  std::vector<MemoryRange> excluded = std::move(heaps.ranges);
  for (const AddressRange range : process.jemalloc_memory)
    excluded.push_back({range.start.value, range.end.value});
  add_unused_stacks(*memory, process, excluded);
  PointerGraph graph(*memory, blocks);
  add_root_memory(*memory, std::move(excluded), blocks, graph);
  add_slack_of_jemalloc(*memory, process.jemalloc_memory, blocks, graph);
  for (const ThreadState& thread : process.threads) graph.add_roots(thread.registers);
  if (memory->unreadable_bytes() != 0) {
    return fail(ErrorKind::kSystem, "{} of its memory could not be read",
                format_bytes(memory->unreadable_bytes()));
  }

  Scan scan{sum_by_stack(blocks, graph.classify())};
  scan.left_out_jemalloc = !process.jemalloc_memory.empty();
  if (!heaps.complete) {
    scan.warning = "glibc's main heap is not all in the brk area, so stale pointers may hide leaks";
  }
  return scan;
}

}  // namespace alloctrace::leaks
