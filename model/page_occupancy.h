// How full each page of a heap is, and which blocks keep the mostly empty ones in RAM.
//
//   page 1            page 2            page 3            page 4
//   [A...........B..] [...............] [CCCCCCCCCCCCCCC] [CCCCCCCCCC..DD.]
//   pinned: A and B   free: the         in use            in use: more than
//   share the dots    allocator's                         half is taken
//
// It takes two walks through the live blocks, and so costs the heap's calls nothing. The first
// adds up what each page holds, and the second charges the pages that are less than half full. A
// block takes up its header and its rounding too, which follow from its size and its allocator.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <array>
#include <deque>
#include <vector>

#include "model/page_tracker.h"

namespace alloctrace::model {

class PageOccupancy {
 public:
  // Without `follows_pages`, every page that has a block is taken to be in RAM.
  PageOccupancy(const PageTracker& pages, bool follows_pages, const proto::Process& facts);

  // The first walk. Pools' blocks are left out, since they may lie inside others.
  void add(BlockKey key, uint64_t bytes);
  // Between the walks. False if the second has nothing to do.
  bool finish(proto::HeapPages& result);
  // The second walk: the block's share of the pages that it pins.
  Amount take_share(BlockKey key, uint64_t bytes);

  // After finish(): by how much the sampled pages overstate the pinned ones, which are counted.
  int64_t sampling_error_bytes() const { return sampling_error_bytes_; }

  // An estimate of how much of the block is not in RAM. It needs no walk, and so serves for
  // samples.
  uint64_t absent_bytes_of(BlockKey key, uint64_t bytes) const;

 private:
  struct Page {
    uint16_t used_bytes = 0;
    uint16_t blocks = 0;
  };
  using Group = std::array<Page, PAGE_GROUP>;

  // The pages that a block covers only in part, and those between them.
  struct Placement {
    uint64_t bytes = 0;
    struct Edge {
      uint64_t page = 0;
      uint64_t bytes = 0;  // 0 when there is no such edge
    };
    std::array<Edge, 2> edges;
    uint64_t first_whole = 0;
    uint64_t end_whole = 0;
  };

  Placement place(RuntimeAddress address, uint64_t bytes) const;
  uint64_t absent_bytes_in(uint64_t first_page, uint64_t end_page) const;

  const PageTracker& pages_;
  const bool follows_pages_;
  const proto::Allocator::Kind allocator_;
  const std::vector<uint64_t> resident_samples_;     // page numbers, in order
  absl::flat_hash_map<uint64_t, uint32_t> numbers_;  // in `groups_`, by the group's own
  std::deque<Group> groups_;
  bool is_too_large_ = false;

  struct Share {
    uint16_t bytes_left = 0;
    uint16_t blocks_left = 0;
  };
  absl::flat_hash_map<uint64_t, Share> pinned_;  // by page

  Amount among_older_;
  uint64_t overhead_bytes_ = 0;
  uint64_t absent_bytes_ = 0;
  int64_t sampling_error_bytes_ = 0;
};

}  // namespace alloctrace::model
