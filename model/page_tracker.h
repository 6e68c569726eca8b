#pragma once

#include <absl/container/btree_map.h>

#include <cstdint>
#include <span>

#include "model/events.h"
#include "model/mapping_sites.h"
#include "model/range_map.h"
#include "model/stack_rows.h"

namespace alloctrace::model {

// One process's mappings, and a sample of its resident pages: the `mapped` and `resident` views.
// Each call updates the `rows` that it is given. Times count from the window's start.
class PageTracker {
 public:
  explicit PageTracker(ImageId image) : image_(image) {}

  // Ranges that are there without any call having been seen.
  void assume(std::span<const AddressRange> extents, SiteId site);
  std::vector<AddressRange> extents() const;

  // `row` is needed if anything is mapped, and its `site` must be set.
  void record_mapping(const MappingCall& call, RowId row, uint64_t now_ns, StackRows& rows);
  void record_discard(AddressRange range, uint64_t began_ns, StackRows& rows);

  void record_page_fault(const PageFault& fault, RowId row, uint64_t now_ns, StackRows& rows);
  // The pages of `range` have been made executable.
  void record_generated_code(AddressRange range);
  // Counted blocks of that many bytes were placed in the mapping at `address`.
  void record_blocks(RuntimeAddress address, uint64_t bytes);
  // The sampled pages of `range` came in without faults of their own.
  void populate(AddressRange range, uint64_t now_ns, StackRows& rows);
  void apply_pagemap_scan(const PagemapScan& scan, StackRows& rows);

  // These may hold blocks that were not seen to be allocated, until they are mapped anew.
  void set_older(std::span<const AddressRange> ranges, uint64_t now_ns);
  bool is_older(RuntimeAddress address) const;

  uint64_t sampled_page(uint64_t group) const { return sampled_page_of_group(image_, group); }
  std::vector<uint64_t> sampled_pages() const;  // those in RAM, in order

  void write_regions(StackId first_stack, const StackRows& rows, proto::Process& process) const;
  void forget_samples() {
    samples_.clear();
    early_blocks_.clear();
    older_ = {};
  }
  void forget_mappings() { mappings_ = {}; }

  // What the allocator in that file has mapped in the window.
  std::vector<AddressRange> memory_of_allocator(const std::string& path) const;

  MappingSites& sites() { return sites_; }
  const MappingSites& sites() const { return sites_; }

  uint64_t mapped_bytes() const { return mapped_bytes_; }
  size_t entries() const { return mappings_.size() + samples_.size(); }
  size_t memory_bytes() const {
    return mappings_.size() * 96 + (samples_.size() + early_blocks_.size()) * 32 +
           sites_.memory_bytes();
  }

 private:
  static constexpr RowId kNoRow = ~RowId{0};

  struct Charge {
    RowId row;
    SiteId site;
    uint64_t made_ns;
  };
  using Samples = absl::btree_map<uint64_t, Charge>;  // by page number

  Samples::iterator remove_sample(Samples::iterator sample, StackRows& rows);
  SiteId site_of(const PageFault& fault);

  void unmap(AddressRange range, uint64_t made_until_ns, StackRows& rows);
  void charge_to_mapper(uint64_t page, uint64_t now_ns, StackRows& rows);

  ImageId image_;
  RangeMap<Charge> mappings_;
  Samples samples_;
  MappingSites sites_;
  // A recorder's ring can be ahead of the event of the mapping that a block lies in.
  absl::btree_map<RuntimeAddress, uint64_t> early_blocks_;
  uint64_t mapped_bytes_ = 0;
  std::vector<AddressRange> older_;  // in order
  uint64_t older_until_ns_ = 0;
};

}  // namespace alloctrace::model
