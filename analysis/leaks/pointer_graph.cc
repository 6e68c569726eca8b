#include "analysis/leaks/pointer_graph.h"

#include <algorithm>

#include "analysis/leaks/interior_pointers.h"

namespace alloctrace::leaks {

PointerGraph::PointerGraph(ProcessMemory& memory, std::span<const HeapBlock> blocks)
    : blocks_(blocks), interior_pointers_(find_owning_interior_pointers(memory, blocks)) {
  const ProcessMemory::Visit add = [this](uint64_t, std::span<const uint64_t> words) {
    add_edges(words, edges_);
  };
  first_edge_.reserve(blocks.size() + 1);
  for (const HeapBlock& block : blocks) {
    first_edge_.push_back(edges_.size());
    memory.for_each_piece(block.contents(), add);
  }
  first_edge_.push_back(edges_.size());
}

void PointerGraph::add_edges(std::span<const uint64_t> words, std::vector<Edge>& edges) const {
  if (blocks_.empty()) return;
  const MemoryRange heap{blocks_.front().address, blocks_.back().extent().end};
  for (const uint64_t word : words) {
    if (!heap.contains(word)) continue;
    const auto block = std::ranges::upper_bound(blocks_, word, {}, &HeapBlock::address) - 1;
    if (!block->extent().contains(word)) continue;
    const bool interior =
        word != block->address && !std::ranges::binary_search(interior_pointers_, word);
    edges.push_back({static_cast<uint32_t>(block - blocks_.begin()), interior});
  }
}

std::span<const PointerGraph::Edge> PointerGraph::edges_of(uint32_t block) const {
  return std::span(edges_).subspan(first_edge_[block], first_edge_[block + 1] - first_edge_[block]);
}

// A block is visited at most twice: as possibly lost, and again if it proves to be reachable.
void PointerGraph::mark_from_roots(std::vector<Classification>& classes) const {
  std::vector<uint32_t> pending;
  const auto follow = [&](std::span<const Edge> edges, bool from_reachable) {
    for (const Edge edge : edges) {
      const LeakClass found =
          from_reachable && edge.interior == 0 ? LeakClass::kReachable : LeakClass::kPossible;
      if (found <= classes[edge.block].kind) continue;
      classes[edge.block].kind = found;
      pending.push_back(edge.block);
    }
  };
  follow(roots_, true);
  while (!pending.empty()) {
    const uint32_t block = pending.back();
    pending.pop_back();
    follow(edges_of(block), classes[block].kind == LeakClass::kReachable);
  }
}

// As in memcheck, each block that is still definitely lost leads a clique of all that it points to,
// earlier leaders too. So of a cycle that nothing points to, the lowest block is definitely lost.
void PointerGraph::mark_indirect_losses(std::vector<Classification>& classes) const {
  std::vector<uint32_t> leaders;
  std::vector<uint32_t> pending;
  for (uint32_t leader = 0; leader < classes.size(); ++leader) {
    if (classes[leader].kind != LeakClass::kDefinite) continue;
    classes[leader].owner = leader;
    leaders.push_back(leader);
    pending.push_back(leader);
    while (!pending.empty()) {
      const uint32_t block = pending.back();
      pending.pop_back();
      for (const Edge edge : edges_of(block)) {
        if (edge.block == leader || classes[edge.block].kind != LeakClass::kDefinite) continue;
        classes[edge.block] = {LeakClass::kIndirect, leader};
        if (edge.block > leader) pending.push_back(edge.block);
      }
    }
  }

  // A leader can join only the clique of a later one.
  const auto resolve_owner = [&](Classification& block) {
    if (block.kind == LeakClass::kIndirect) block.owner = classes[block.owner].owner;
  };
  std::for_each(leaders.rbegin(), leaders.rend(),
                [&](uint32_t leader) { resolve_owner(classes[leader]); });
  std::ranges::for_each(classes, resolve_owner);
}

std::vector<PointerGraph::Classification> PointerGraph::classify() const {
  std::vector<Classification> classes(blocks_.size());
  mark_from_roots(classes);
  mark_indirect_losses(classes);
  return classes;
}

}  // namespace alloctrace::leaks
