#include "analysis/leaks/pointer_graph.h"

#include <algorithm>

#include "analysis/leaks/interior_pointers.h"

namespace alloctrace::leaks {

PointerGraph::PointerGraph(ProcessMemory& memory, std::span<const HeapBlock> blocks)
    : blocks_(blocks), entrances_(find_entrances(memory, blocks)) {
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
    const bool interior = word != block->address && !std::ranges::binary_search(entrances_, word);
    edges.push_back({static_cast<uint32_t>(block - blocks_.begin()), interior});
  }
}

std::span<const PointerGraph::Edge> PointerGraph::edges_of(uint32_t block) const {
  return std::span(edges_).subspan(first_edge_[block], first_edge_[block + 1] - first_edge_[block]);
}

// A block is visited at most twice: as possibly lost, and again if it proves to be reachable.
void PointerGraph::mark_from_roots(std::vector<Verdict>& verdicts) const {
  std::vector<uint32_t> pending;
  const auto follow = [&](std::span<const Edge> edges, bool from_reachable) {
    for (const Edge edge : edges) {
      const LeakClass found =
          from_reachable && edge.interior == 0 ? LeakClass::kReachable : LeakClass::kPossible;
      if (found <= verdicts[edge.block].kind) continue;
      verdicts[edge.block].kind = found;
      pending.push_back(edge.block);
    }
  };
  follow(roots_, true);
  while (!pending.empty()) {
    const uint32_t block = pending.back();
    pending.pop_back();
    follow(edges_of(block), verdicts[block].kind == LeakClass::kReachable);
  }
}

// Each block that is still unclaimed claims all that it leads to, earlier claimants too. So of a
// cycle that nothing points to, the lowest block is the one that is definitely lost.
void PointerGraph::mark_indirect_losses(std::vector<Verdict>& verdicts) const {
  std::vector<uint32_t> claimants;
  std::vector<uint32_t> pending;
  for (uint32_t claimant = 0; claimant < verdicts.size(); ++claimant) {
    if (verdicts[claimant].kind != LeakClass::kDefinite) continue;
    verdicts[claimant].owner = claimant;
    claimants.push_back(claimant);
    pending.push_back(claimant);
    while (!pending.empty()) {
      const uint32_t block = pending.back();
      pending.pop_back();
      for (const Edge edge : edges_of(block)) {
        if (edge.block == claimant || verdicts[edge.block].kind != LeakClass::kDefinite) continue;
        verdicts[edge.block] = {LeakClass::kIndirect, claimant};
        if (edge.block > claimant) pending.push_back(edge.block);
      }
    }
  }

  // A claimant can be claimed only by a later one.
  const auto adopt_owners_owner = [&](Verdict& verdict) {
    if (verdict.kind == LeakClass::kIndirect) verdict.owner = verdicts[verdict.owner].owner;
  };
  std::for_each(claimants.rbegin(), claimants.rend(),
                [&](uint32_t claimant) { adopt_owners_owner(verdicts[claimant]); });
  std::ranges::for_each(verdicts, adopt_owners_owner);
}

std::vector<PointerGraph::Verdict> PointerGraph::classify() const {
  std::vector<Verdict> verdicts(blocks_.size());
  mark_from_roots(verdicts);
  mark_indirect_losses(verdicts);
  return verdicts;
}

}  // namespace alloctrace::leaks
