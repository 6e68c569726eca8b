// The check that needs no list of allocators: resident memory, summed by the call site that mapped
// it, against the counted blocks that were placed there.
//
//   site                        resident   blocks placed there
//   libc.so.6, in sysmalloc      300 MiB               290 MiB   an allocator that is followed
//   app, in grow_arena           100 MiB                     0   outside the heap
//
// It goes by addresses and not by names, so it holds for stripped code and for every heap source.
// Freed blocks go on counting, since an allocator keeps their pages.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "model/address_spaces.h"
#include "model/events.h"

namespace alloctrace::model {

using SiteId = uint32_t;

class MappingSites {
 public:
  static constexpr SiteId kNone = ~SiteId{0};  // for memory that is not checked

  struct Site {
    proto::OutsideHeap::Kind kind = proto::OutsideHeap::KIND_MAPPED;
    uint64_t address = 0;
    std::string module;
    bool is_in_counted_call = false;  // whose memory it then is

    bool operator==(const Site&) const = default;
  };

  static Site site_of(const MappingCall& call, const RawStack& stack, const AddressSpace& space);

  // kNone if there are too many.
  SiteId find_or_add(const Site& site);

  void add_sample(SiteId site);
  void remove_sample(SiteId site);
  void add_blocks(SiteId site, uint64_t bytes);

  // The heap's figures begin anew, and lack the blocks in what is resident now.
  void forget_blocks();

  // Some allocators make their whole heap executable.
  bool is_allocators(SiteId site) const {
    const Counted& counted = sites_[site];
    return counted.site.is_in_counted_call ||
           (counted.site.kind == proto::OutsideHeap::KIND_MAPPED && counted.block_bytes != 0);
  }
  // Whether the allocator in that file gets memory at this site, for blocks or for itself.
  bool serves_allocator(SiteId site, const std::string& path) const;

  struct HeapFacts {
    const proto::Process& process;  // for its allocators
    uint64_t sample_bytes = 0;
    uint64_t peak_block_bytes = 0;  // with kBlockOverheadBytes
    uint64_t first_anonymous_bytes = 0;
    uint64_t peak_anonymous_bytes = 0;
  };
  // One entry for each kind and module. `entry_of_site` gets each site's number there, from 1.
  std::vector<proto::OutsideHeap> outside_heap(const HeapFacts& heap,
                                               std::vector<uint32_t>* entry_of_site) const;

  // Sets what the sampled pages tell.
  void write_parts(const HeapFacts& heap, proto::ResidentParts& parts) const;

  size_t memory_bytes() const { return sites_.capacity() * 2 * sizeof(Counted); }

 private:
  struct Counted {
    Site site;
    uint32_t samples = 0;
    uint32_t peak_samples = 0;
    uint64_t block_bytes = 0;
    uint32_t unwatched_samples = 0;  // the most that it had before forget_blocks()
  };

  uint64_t accounted_bytes(const Counted& counted, const HeapFacts& heap) const;
  uint64_t most_new_bytes(const Counted& counted, const HeapFacts& heap) const;

  std::vector<Counted> sites_;
};

// What an allocator may keep in RAM for blocks of that size, by rounding and for its own books.
uint64_t memory_for_blocks(uint64_t block_bytes, uint64_t sample_bytes);

// Less is what every process has in its libraries' data and its stack.
inline constexpr uint64_t kLeastListedBytes = uint64_t{4} << 20;

// Counted with each block's size: the smallest chunk that glibc gives out.
inline constexpr uint64_t kBlockOverheadBytes = 32;

}  // namespace alloctrace::model
