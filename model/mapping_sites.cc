#include "model/mapping_sites.h"

#include <algorithm>
#include <functional>

#include "base/text.h"

namespace alloctrace::model {
namespace {

using proto::OutsideHeap;

constexpr size_t kMaxSites = 256;

bool is_musl(const Code& code) {
  const std::string_view name = base_name(code.path);
  return name == "libc.so" || name.starts_with("ld-musl");
}

bool is_c_library(const Code& code) {
  const std::string_view name = base_name(code.path);
  return code.kind == proto::Module::KIND_VDSO || name.starts_with("libc.so") ||
         name.starts_with("libc-") || is_musl(code);
}

bool is_entry_of(const MappingSites::Site& site, const OutsideHeap& entry) {
  return entry.kind() == site.kind && entry.module() == site.module;
}

}  // namespace

// libc's wrappers are two frames deep at most, as in brk and sbrk. A third is libc's own doing.
// musl's sbrk maps nothing, and its malloc calls mmap itself, so there the second is.
MappingSites::Site MappingSites::site_of(const MappingCall& call, const RawStack& stack,
                                         const AddressSpace& space) {
  constexpr size_t kWrapperFrames = 2;
  if (call.is_stack) return Site{OutsideHeap::KIND_THREAD_STACKS};
  Site site{.is_in_counted_call = call.is_in_counted_call};
  for (size_t depth = 0; depth < std::min(stack.addresses.size(), kWrapperFrames + 1); ++depth) {
    const auto position = space.locate({stack.addresses[depth]});
    if (!position) break;
    site.module = (*position->code)->path;
    site.address = stack.addresses[depth];
    if (depth == 1 && is_musl(**position->code)) break;
    if (is_c_library(**position->code)) continue;
    // A static program has the wrappers in itself, and their callers tell its sites apart.
    if (depth == 0 && stack.addresses.size() > 1) site.address = stack.addresses[1];
    break;
  }
  return site;
}

SiteId MappingSites::find_or_add(const Site& site) {
  const auto found = std::ranges::find(sites_, site, &Counted::site);
  if (found != sites_.end()) return static_cast<SiteId>(found - sites_.begin());
  if (sites_.size() == kMaxSites) return kNone;
  sites_.push_back({site});
  return static_cast<SiteId>(sites_.size() - 1);
}

void MappingSites::add_sample(SiteId site) {
  if (site == kNone) return;
  Counted& counted = sites_[site];
  counted.peak_samples = std::max(counted.peak_samples, ++counted.samples);
}

void MappingSites::remove_sample(SiteId site) {
  if (site != kNone) --sites_[site].samples;
}

void MappingSites::add_blocks(SiteId site, uint64_t bytes) {
  if (site != kNone) sites_[site].block_bytes += std::min(bytes, kAddressLimit);
}

void MappingSites::forget_blocks() {
  for (Counted& counted : sites_) counted.unwatched_samples = counted.peak_samples;
}

bool MappingSites::serves_allocator(SiteId site, const std::string& path) const {
  return site != kNone && sites_[site].site.module == path &&
         std::ranges::any_of(sites_, [&](const Counted& other) {
           return other.site.address == sites_[site].site.address &&
                  (other.site.is_in_counted_call || other.block_bytes != 0);
         });
}

uint64_t memory_for_blocks(uint64_t block_bytes, uint64_t sample_bytes) {
  constexpr uint64_t kUnsampledIntervals = 12;  // so many pass without a sample once in 160,000
  return 2 * std::min(block_bytes, kAddressLimit) + kUnsampledIntervals * sample_bytes;
}

// A followed allocator's threads may each keep as much as the whole heap ever had. Code that only
// supplies one with memory is held to the heap's peak, or a busy process could hide any leak there.
uint64_t MappingSites::accounted_bytes(const Counted& counted, const HeapFacts& heap) const {
  const bool is_of_allocator =
      std::ranges::any_of(heap.process.allocators(), [&](const proto::Allocator& allocator) {
        return allocator.covered() && allocator.path() == counted.site.module;
      });
  if (!is_of_allocator && counted.block_bytes == 0) return 0;
  const uint64_t block_bytes =
      is_of_allocator ? counted.block_bytes : std::min(counted.block_bytes, heap.peak_block_bytes);
  return counted.unwatched_samples * kBytesPerPageSample +
         memory_for_blocks(block_bytes, heap.sample_bytes);
}

// A page that is only read is sampled too, and takes no anonymous memory. One in an older mapping
// may be a copy of a page that the process had before a fork.
uint64_t MappingSites::most_new_bytes(const Counted& counted, const HeapFacts& heap) const {
  if (counted.site.kind != OutsideHeap::KIND_OLDER) return heap.peak_anonymous_bytes;
  uint64_t elsewhere = heap.first_anonymous_bytes;
  for (const Counted& other : sites_)
    elsewhere += &other == &counted ? 0 : other.peak_samples * kBytesPerPageSample;
  return heap.peak_anonymous_bytes - std::min(heap.peak_anonymous_bytes, elsewhere);
}

void MappingSites::write_parts(const HeapFacts& heap, proto::ResidentParts& parts) const {
  for (const Counted& counted : sites_) {
    const uint64_t bytes =
        std::min(counted.samples * kBytesPerPageSample, most_new_bytes(counted, heap));
    if (counted.site.kind == OutsideHeap::KIND_THREAD_STACKS) {
      parts.set_stack_bytes(parts.stack_bytes() + bytes);
      continue;
    }
    const uint64_t of_heap =
        counted.site.is_in_counted_call ? bytes : std::min(bytes, accounted_bytes(counted, heap));
    const uint64_t unwatched = std::min(of_heap, counted.unwatched_samples * kBytesPerPageSample);
    parts.set_heap_bytes(parts.heap_bytes() + of_heap - unwatched);
    // In an older mapping, the rest may as well be older blocks that were touched only now.
    const bool is_older = counted.site.kind == OutsideHeap::KIND_OLDER;
    parts.set_older_bytes(parts.older_bytes() + unwatched + (is_older ? bytes - of_heap : 0));
    if (!is_older) parts.set_other_bytes(parts.other_bytes() + bytes - of_heap);
  }
}

std::vector<OutsideHeap> MappingSites::outside_heap(const HeapFacts& heap,
                                                    std::vector<uint32_t>* entry_of_site) const {
  std::vector<OutsideHeap> entries;
  std::vector<bool> is_outside(sites_.size());
  for (size_t id = 0; id < sites_.size(); ++id) {
    const Counted& counted = sites_[id];
    const Site& site = counted.site;
    if (site.is_in_counted_call || counted.peak_samples == 0) continue;
    const auto beyond_blocks = [&, accounted = accounted_bytes(counted, heap)](uint64_t samples) {
      const uint64_t bytes = std::min(samples * kBytesPerPageSample, most_new_bytes(counted, heap));
      return bytes - std::min(bytes, accounted);
    };
    is_outside[id] = beyond_blocks(counted.peak_samples) != 0;
    if (!is_outside[id]) continue;
    auto entry = std::ranges::find_if(entries, std::bind_front(is_entry_of, std::cref(site)));
    if (entry == entries.end()) {
      entry = entries.emplace(entry);
      entry->set_kind(site.kind);
      entry->set_module(site.module);
    }
    const auto capped = [&](uint64_t bytes) { return std::min(bytes, heap.peak_anonymous_bytes); };
    entry->set_bytes(capped(entry->bytes() + beyond_blocks(counted.samples)));
    entry->set_peak_bytes(capped(entry->peak_bytes() + beyond_blocks(counted.peak_samples)));
  }
  std::erase_if(entries, [](const auto& entry) { return entry.peak_bytes() < kLeastListedBytes; });
  std::ranges::stable_sort(entries, std::greater(), &OutsideHeap::peak_bytes);
  if (entry_of_site == nullptr) return entries;
  entry_of_site->assign(sites_.size(), 0);
  for (size_t id = 0; id < sites_.size(); ++id) {
    const auto entry =
        std::ranges::find_if(entries, std::bind_front(is_entry_of, std::cref(sites_[id].site)));
    if (is_outside[id] && entry != entries.end())
      (*entry_of_site)[id] = static_cast<uint32_t>(entry - entries.begin() + 1);
  }
  return entries;
}

}  // namespace alloctrace::model
