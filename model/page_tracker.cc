#include "model/page_tracker.h"

#include <algorithm>

#include "abi/sampling.h"

namespace alloctrace::model {
namespace {

constexpr uint64_t kAnyTime = ~uint64_t{0};

uint64_t page_of(RuntimeAddress address) { return address.value / kPageBytes; }

}  // namespace

void PageTracker::assume(std::span<const AddressRange> extents, SiteId site) {
  for (const AddressRange& extent : extents)
    mappings_.assign(extent.start, extent.end, {kNoRow, site, 0});
}

std::vector<AddressRange> PageTracker::extents() const {
  std::vector<AddressRange> extents;
  mappings_.for_each([&](const auto& range) { append_range(extents, {range.start, range.end}); });
  return extents;
}

std::vector<AddressRange> PageTracker::memory_of_allocator(const std::string& path) const {
  std::vector<AddressRange> ranges;
  mappings_.for_each([&](const auto& range) {
    if (sites_.serves_allocator(range.value.site, path))
      append_range(ranges, {range.start, range.end});
  });
  return ranges;
}

void PageTracker::unmap(AddressRange range, uint64_t made_until_ns, StackRows& rows) {
  mappings_.erase_if(range.start, range.end, [&](const auto& held, uint64_t cut, int pieces_left) {
    if (held.value.made_ns > made_until_ns) return false;
    if (held.value.row == kNoRow) return true;
    Amount& mapped = rows[held.value.row].mapped;
    mapped -= {cut, 1};
    mapped.count += static_cast<uint64_t>(pieces_left);
    mapped_bytes_ -= cut;
    return true;
  });
}

PageTracker::Samples::iterator PageTracker::remove_sample(Samples::iterator sample,
                                                          StackRows& rows) {
  --rows[sample->second.row].page_samples;
  sites_.remove_sample(sample->second.site);
  return samples_.erase(sample);
}

void PageTracker::record_discard(AddressRange range, uint64_t began_ns, StackRows& rows) {
  auto sample = samples_.lower_bound(page_of(range.start));
  while (sample != samples_.end() && sample->first < page_of(range.end)) {
    if (sample->second.made_ns > began_ns) {
      ++sample;
      continue;
    }
    sample = remove_sample(sample, rows);
  }
}

// The event is sent when the call returns. By then another thread may have been given the old
// range and have reported it; what it made is younger than this call, and stays.
void PageTracker::record_mapping(const MappingCall& call, RowId row, uint64_t now_ns,
                                 StackRows& rows) {
  const AddressRange before{call.old_start, call.old_start + call.old_bytes};
  const AddressRange after{call.start, call.start + call.bytes};
  const uint64_t kept_bytes = std::min(call.old_bytes, call.bytes);
  const bool in_place = before.start == after.start;

  // Pages that move take no faults, and other pages of their groups become the sampled ones.
  std::vector<AddressRange> moved;
  if (!in_place) {
    for (auto sample = samples_.lower_bound(page_of(before.start));
         sample != samples_.end() && sample->first < page_of(before.start + kept_bytes); ++sample) {
      const uint64_t group_bytes = PAGE_GROUP * kPageBytes;
      const RuntimeAddress group{sample->first / PAGE_GROUP * group_bytes};
      moved.push_back({after.start + (std::max(group, before.start) - before.start),
                       after.start + std::min(group + group_bytes - before.start, kept_bytes)});
    }
  }

  unmap(before, call.began_ns, rows);
  record_discard({before.start + (in_place ? kept_bytes : 0), before.end}, call.began_ns, rows);
  if (call.bytes == 0) return;
  unmap(after, kAnyTime, rows);
  record_discard({after.start + (in_place ? kept_bytes : 0), after.end}, call.began_ns, rows);
  mappings_.assign(after.start, after.end, {row, rows[row].site, now_ns});
  for (auto early = early_blocks_.lower_bound(after.start);
       early != early_blocks_.end() && early->first < after.end; early = early_blocks_.erase(early))
    sites_.add_blocks(rows[row].site, early->second);
  rows[row].mapped += {call.bytes, 1};
  mapped_bytes_ += call.bytes;
  if (call.populated) populate(after, now_ns, rows);
  for (const AddressRange& range : moved) populate(range, now_ns, rows);
}

// musl and most coroutine libraries map their stacks without MAP_STACK.
SiteId PageTracker::site_of(const PageFault& fault) {
  constexpr uint64_t kLargestFrameBytes = uint64_t{1} << 20;
  constexpr uint64_t kLargestMainFrameBytes = uint64_t{16} << 20;
  const uint64_t above_stack_pointer = fault.address + kPageBytes - fault.stack_pointer;
  const auto* mapping = mappings_.find(fault.address);
  // The main stack grows without a mapping call.
  if (mapping == nullptr && above_stack_pointer < kLargestMainFrameBytes)
    return sites_.find_or_add({proto::OutsideHeap::KIND_THREAD_STACKS});
  if (mapping == nullptr || mapping->value.site == MappingSites::kNone) return MappingSites::kNone;
  if (fault.is_in_code && !sites_.is_allocators(mapping->value.site))
    return sites_.find_or_add({proto::OutsideHeap::KIND_GENERATED_CODE});
  const bool is_in_frame =
      above_stack_pointer < kLargestFrameBytes && mappings_.find(fault.stack_pointer) == mapping;
  return is_in_frame ? sites_.find_or_add({proto::OutsideHeap::KIND_THREAD_STACKS})
                     : mapping->value.site;
}

void PageTracker::record_page_fault(const PageFault& fault, RowId row, uint64_t now_ns,
                                    StackRows& rows) {
  const uint64_t page = page_of(fault.address);
  if (const auto older = samples_.find(page); older != samples_.end()) remove_sample(older, rows);
  sites_.add_sample((samples_[page] = {row, site_of(fault), now_ns}).site);
  ++rows[row].page_samples;
}

void PageTracker::record_generated_code(AddressRange range) {
  for (auto sample = samples_.lower_bound(page_of(range.start));
       sample != samples_.end() && sample->first < page_of(range.end); ++sample) {
    SiteId& site = sample->second.site;
    if (site != MappingSites::kNone && sites_.is_allocators(site)) continue;
    sites_.remove_sample(site);
    site = sites_.find_or_add({proto::OutsideHeap::KIND_GENERATED_CODE});
    sites_.add_sample(site);
  }
}

void PageTracker::record_blocks(RuntimeAddress address, uint64_t bytes) {
  constexpr size_t kMaxEarlyBlocks = 4096;  // without BPF, no mapping ever comes
  if (const auto* mapping = mappings_.find(address))
    return sites_.add_blocks(mapping->value.site, bytes);
  if (early_blocks_.size() == kMaxEarlyBlocks) early_blocks_.clear();
  early_blocks_[address] += bytes;
}

void PageTracker::charge_to_mapper(uint64_t page, uint64_t now_ns, StackRows& rows) {
  const auto* mapping = mappings_.find({page * kPageBytes});
  if (mapping == nullptr || mapping->value.row == kNoRow) return;
  const auto [row, site, made_ns] = mapping->value;
  if (!samples_.try_emplace(page, Charge{row, site, now_ns}).second) return;
  ++rows[row].page_samples;
  sites_.add_sample(site);
}

void PageTracker::populate(AddressRange range, uint64_t now_ns, StackRows& rows) {
  const uint64_t first = page_of(range.start);
  const uint64_t end = page_of(range.end);
  for (uint64_t group = first / PAGE_GROUP; group * PAGE_GROUP < end; ++group) {
    const uint64_t page = sampled_page_of_group(image_, group);
    if (page >= first && page < end) charge_to_mapper(page, now_ns, rows);
  }
}

// Drops the samples that have left RAM, and adds those that came in unseen. Events since the scan
// began are newer than it, so it does not override them.
void PageTracker::apply_pagemap_scan(const PagemapScan& scan, StackRows& rows) {
  for (auto sample = samples_.begin(); sample != samples_.end();) {
    const RuntimeAddress address{sample->first * kPageBytes};
    if (sample->second.made_ns >= scan.began_ns ||
        std::ranges::binary_search(scan.resident_pages, sample->first) ||
        std::ranges::any_of(scan.skipped,
                            [&](const AddressRange& range) { return range.contains(address); })) {
      ++sample;
      continue;
    }
    sample = remove_sample(sample, rows);
  }
  for (const uint64_t page : scan.resident_pages) {
    const auto* mapping = mappings_.find({page * kPageBytes});
    if (mapping != nullptr && mapping->value.made_ns < scan.began_ns) {
      charge_to_mapper(page, scan.began_ns, rows);
    }
  }
}

void PageTracker::set_older(std::span<const AddressRange> ranges, uint64_t now_ns) {
  older_.assign(ranges.begin(), ranges.end());
  older_until_ns_ = now_ns;
}

bool PageTracker::is_older(RuntimeAddress address) const {
  const auto range = std::ranges::upper_bound(older_, address, {}, &AddressRange::end);
  if (range == older_.end() || !range->contains(address)) return false;
  const auto* mapping = mappings_.find(address);
  return mapping == nullptr || mapping->value.made_ns <= older_until_ns_;
}

std::vector<uint64_t> PageTracker::sampled_pages() const {
  std::vector<uint64_t> pages;
  pages.reserve(samples_.size());
  for (const auto& [page, charge] : samples_) pages.push_back(page);
  return pages;
}

void PageTracker::write_regions(StackId first_stack, const StackRows& rows,
                                proto::Process& process) const {
  mappings_.for_each([&](const auto& range) {
    proto::Region* region = process.add_regions();
    region->set_start(range.start.value);
    region->set_end(range.end.value);
    if (range.value.row != kNoRow) region->set_stack(first_stack + rows[range.value.row].stack);
  });
}

}  // namespace alloctrace::model
