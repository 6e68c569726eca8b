#include "model/page_occupancy.h"

#include <algorithm>
#include <bit>

#include "abi/arch.h"

namespace alloctrace::model {
namespace {

using proto::Allocator;

constexpr size_t kMaxPageGroups = 1 << 20;  // 256 GiB of small blocks, in as many MiB of ours
// Fewer sampled pages say too little of how many of the mostly empty ones are in RAM.
constexpr uint64_t kFewestPinnedSamples = 8;

// A program that brings an allocator of its own has libc's as well, and hardly uses it.
Allocator::Kind main_allocator(const proto::Process& facts) {
  Allocator::Kind kind = Allocator::KIND_GLIBC;
  for (const Allocator& allocator : facts.allocators()) {
    if (!allocator.covered()) continue;
    switch (allocator.kind()) {
      case Allocator::KIND_JEMALLOC:
      case Allocator::KIND_TCMALLOC:
      case Allocator::KIND_MIMALLOC: return allocator.kind();
      case Allocator::KIND_MUSL: kind = allocator.kind(); break;
      default: break;
    }
  }
  return kind;
}

uint64_t next_multiple(uint64_t value, uint64_t power_of_two) {
  return (value + power_of_two - 1) & -power_of_two;
}

// glibc puts a size word before each chunk, and gives a large one a mapping of its own.
AddressRange glibc_chunk(RuntimeAddress address, uint64_t bytes) {
  constexpr uint64_t kLeastMappedBytes = 128 << 10;
  const bool is_mapped = bytes >= kLeastMappedBytes && address.value % kPageBytes == 16;
  const RuntimeAddress start{address.value - std::min<uint64_t>(address.value, is_mapped ? 16 : 8)};
  return {start, start + (is_mapped ? round_up_to_page(bytes + 16)
                                    : std::max<uint64_t>(32, next_multiple(bytes + 8, 16)))};
}

// The others have about four size classes to each doubling. Whole pages of rounding stay untouched.
uint64_t size_class_of(uint64_t bytes) {
  if (bytes <= 8) return 8;
  return next_multiple(bytes, std::clamp<uint64_t>(std::bit_floor(bytes - 1) / 4, 16, kPageBytes));
}

}  // namespace

PageOccupancy::PageOccupancy(const PageTracker& pages, bool follows_pages,
                             const proto::Process& facts)
    : pages_(pages),
      follows_pages_(follows_pages),
      allocator_(main_allocator(facts)),
      resident_samples_(pages.sampled_pages()) {}

PageOccupancy::Placement PageOccupancy::place(RuntimeAddress address, uint64_t bytes) const {
  const uint64_t with_header =
      allocator_ == Allocator::KIND_MUSL ? next_multiple(bytes + 4, 16) : bytes;
  const AddressRange range = allocator_ == Allocator::KIND_GLIBC
                                 ? glibc_chunk(address, bytes)
                                 : AddressRange{address, address + size_class_of(with_header)};
  const uint64_t start = range.start.value;
  const uint64_t end = range.end.value;
  const uint64_t head_end = std::min(end, round_up_to_page(start));
  const uint64_t tail_start = std::max(head_end, end / kPageBytes * kPageBytes);
  return {range.bytes(),
          {{{start / kPageBytes, head_end - start}, {tail_start / kPageBytes, end - tail_start}}},
          head_end / kPageBytes,
          tail_start / kPageBytes};
}

// A range of two groups or more has samples of its own. In a smaller one, a sample stands for a
// whole group, and so for the ranges that have none.
uint64_t PageOccupancy::absent_bytes_in(uint64_t first_page, uint64_t end_page) const {
  if (!follows_pages_ || first_page == end_page) return 0;
  const auto samples_below = [&](uint64_t page) {
    return page / PAGE_GROUP + (pages_.sampled_page(page / PAGE_GROUP) < page ? 1 : 0);
  };
  const uint64_t samples = samples_below(end_page) - samples_below(first_page);
  if (samples == 0) return 0;
  const auto resident =
      static_cast<uint64_t>(std::ranges::lower_bound(resident_samples_, end_page) -
                            std::ranges::lower_bound(resident_samples_, first_page));
  const uint64_t absent = samples - std::min(samples, resident);
  const uint64_t pages = end_page - first_page;
  if (pages < 2 * uint64_t{PAGE_GROUP}) return absent * kBytesPerPageSample;
  return static_cast<uint64_t>(__uint128_t{pages} * kPageBytes * absent / samples);
}

uint64_t PageOccupancy::absent_bytes_of(BlockKey key, uint64_t bytes) const {
  if (pages_.is_older(address_of(key))) return 0;
  const Placement placement = place(address_of(key), bytes);
  return absent_bytes_in(placement.first_whole, placement.end_whole);
}

void PageOccupancy::add(BlockKey key, uint64_t bytes) {
  if (key >> HEAP_ID_SHIFT != 0) return;
  const Placement placement = place({key}, bytes);
  overhead_bytes_ += placement.bytes - bytes;
  if (pages_.is_older({key})) {
    among_older_ += {bytes, 1};
    return;
  }
  absent_bytes_ += absent_bytes_in(placement.first_whole, placement.end_whole);
  for (const auto [page, part] : placement.edges) {
    if (part == 0 || (is_too_large_ |= groups_.size() == kMaxPageGroups)) continue;
    const auto [number, added] = numbers_.try_emplace(page / PAGE_GROUP, groups_.size());
    if (added) groups_.emplace_back();
    Page& counted = groups_[number->second][page % PAGE_GROUP];
    if (counted.used_bytes == kPageBytes) continue;  // blocks overlap once a free has been lost
    counted.used_bytes = static_cast<uint16_t>(std::min(kPageBytes, counted.used_bytes + part));
    ++counted.blocks;
  }
}

bool PageOccupancy::finish(proto::HeapPages& result) {
  if (is_too_large_) {
    result.set_problem("its blocks are spread over more than the limit of 256 GiB");
    return false;
  }
  uint64_t samples = 0;
  uint64_t absent_samples = 0;
  int64_t neighbours = 0;  // sampled pages that are not pinned, in groups that have pinned ones
  int64_t absent_neighbours = 0;
  for (const auto& [group, number] : numbers_) {
    const size_t pinned_before = pinned_.size();
    for (uint64_t page = group * PAGE_GROUP; const Page counted : groups_[number]) {
      const bool is_pinned = counted.blocks != 0 && counted.used_bytes < kPageBytes / 2;
      if (is_pinned)
        pinned_[page] = {static_cast<uint16_t>(kPageBytes - counted.used_bytes), counted.blocks};
      if (page == pages_.sampled_page(group)) {
        const uint64_t absent = absent_bytes_in(page, page + 1) != 0 ? 1 : 0;
        absent_bytes_ += absent * counted.used_bytes * PAGE_GROUP;
        samples += is_pinned ? 1 : 0;
        absent_samples += is_pinned ? absent : 0;
      }
      ++page;
    }
    const uint64_t sampled = pages_.sampled_page(group);
    if (pinned_.size() == pinned_before || pinned_.contains(sampled)) continue;
    ++neighbours;
    absent_neighbours += absent_bytes_in(sampled, sampled + 1) != 0 ? 1 : 0;
  }
  uint64_t pinned_bytes = pinned_.size() * kPageBytes;
  if (samples >= kFewestPinnedSamples) {
    const auto in_ram = [&](uint64_t bytes) {
      return bytes * (samples - absent_samples) / samples;
    };
    pinned_bytes = in_ram(pinned_bytes);
    for (auto& [page, share] : pinned_)
      share.bytes_left = static_cast<uint16_t>(in_ram(share.bytes_left));
  }
  // Whether a sample falls on a pinned page matters only as far as the others are not in RAM.
  const auto excess =
      static_cast<int64_t>((samples - absent_samples) * kBytesPerPageSample - pinned_bytes);
  if (neighbours != 0) sampling_error_bytes_ = excess * absent_neighbours / neighbours;
  result.set_absent_bytes(absent_bytes_);
  result.set_overhead_bytes(overhead_bytes_);
  write_amount(among_older_, [&] { return result.mutable_among_older(); });
  return !pinned_.empty();
}

Amount PageOccupancy::take_share(BlockKey key, uint64_t bytes) {
  Amount taken;
  if (key >> HEAP_ID_SHIFT != 0) return taken;
  for (const auto [page, part] : place({key}, bytes).edges) {
    const auto found = part != 0 ? pinned_.find(page) : pinned_.end();
    if (found == pinned_.end() || pages_.is_older({key})) continue;
    Share& share = found->second;
    const auto its_bytes = static_cast<uint16_t>(share.bytes_left / share.blocks_left--);
    share.bytes_left -= its_bytes;
    if (its_bytes != 0) taken = {taken.bytes + its_bytes, 1};
  }
  return taken;
}

}  // namespace alloctrace::model
