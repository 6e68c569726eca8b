#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "analysis/leaks/heap_block.h"
#include "analysis/leaks/leak_class.h"

namespace alloctrace::leaks {

// Which blocks the roots point to, and which point to which. Memory is read once, in order of
// address, so that following a long list costs no system calls.
class PointerGraph {
 public:
  static constexpr size_t kMaxBlocks = size_t{1} << 31;

  // `blocks` are in order, do not overlap, and outlive the graph.
  PointerGraph(ProcessMemory& memory, std::span<const HeapBlock> blocks);

  void add_roots(std::span<const uint64_t> words) { add_edges(words, roots_); }

  struct Classification {
    LeakClass kind = LeakClass::kDefinite;
    uint32_t owner = 0;  // of an indirectly lost block: the definitely lost one that leads to it
  };
  // One for each block.
  std::vector<Classification> classify() const;

 private:
  struct Edge {
    uint32_t block : 31;
    uint32_t interior : 1;
  };

  void add_edges(std::span<const uint64_t> words, std::vector<Edge>& edges) const;
  std::span<const Edge> edges_of(uint32_t block) const;
  void mark_from_roots(std::vector<Classification>& classes) const;
  void mark_indirect_losses(std::vector<Classification>& classes) const;

  std::span<const HeapBlock> blocks_;
  std::vector<uint64_t> interior_pointers_;
  std::vector<Edge> roots_;
  std::vector<Edge> edges_;
  std::vector<size_t> first_edge_;  // by block, and one more
};

}  // namespace alloctrace::leaks
