#include "model/mapping_sites.h"

#include <algorithm>

#include "abi/sampling.h"
#include "base/text.h"

namespace alloctrace::model {
namespace {

using proto::OutsideHeap;

constexpr size_t kMaxSites = 256;
constexpr uint64_t kSiteSampleBytes = uint64_t{PAGE_GROUP} * kPageBytes;
// Less is what every process has in its libraries' data and its stack.
constexpr uint64_t kLeastListedBytes = uint64_t{4} << 20;

bool is_c_library(const Code& code) {
  const std::string_view name = base_name(code.path);
  return code.kind == proto::Module::KIND_VDSO || name.starts_with("libc.so") ||
         name.starts_with("libc-") || name.starts_with("ld-musl");
}

bool heap_was_always_watched(const proto::Process& process) {
  return !process.has_heap_window() && !process.predates_window();
}

}  // namespace

// libc's wrappers are two frames deep at most, as in brk and sbrk. A third is libc's own doing.
MappingSites::Site MappingSites::site_of(const MappingCall& call, const RawStack& stack,
                                         const AddressSpace& space) {
  constexpr size_t kWrapperFrames = 2;
  if (call.is_stack) return Site{OutsideHeap::KIND_THREAD_STACKS};
  Site site{.is_in_counted_call = stack.allocator_frames > 1};
  for (size_t depth = 0; depth < std::min(stack.addresses.size(), kWrapperFrames + 1); ++depth) {
    const auto position = space.locate({stack.addresses[depth]});
    if (!position) break;
    site.module = (*position->code)->path;
    site.address = stack.addresses[depth];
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

std::vector<OutsideHeap> MappingSites::outside_heap(const HeapFacts& heap,
                                                    std::vector<uint32_t>* entry_of_site) const {
  std::vector<OutsideHeap> entries;
  if (entry_of_site != nullptr) entry_of_site->assign(sites_.size(), 0);
  for (size_t id = 0; id < sites_.size(); ++id) {
    const auto& [site, samples, peak_samples, block_bytes] = sites_[id];
    if (site.is_in_counted_call) continue;
    const auto is_its_allocator = [&, &path = site.module](const proto::Allocator& allocator) {
      return allocator.covered() && allocator.path() == path;
    };
    // Blocks that went there while nobody watched would look like another allocator's.
    if (site.kind == OutsideHeap::KIND_MAPPED && !heap_was_always_watched(heap.process) &&
        (block_bytes != 0 || std::ranges::any_of(heap.process.allocators(), is_its_allocator))) {
      continue;
    }
    const bool may_hold_blocks =
        block_bytes != 0 || std::ranges::any_of(heap.process.allocators(), is_its_allocator);
    const uint64_t allowed =
        may_hold_blocks ? memory_for_blocks(block_bytes, heap.sample_bytes) : 0;
    const auto beyond_blocks = [&](uint64_t count) {
      return count * kSiteSampleBytes - std::min(count * kSiteSampleBytes, allowed);
    };
    if (beyond_blocks(peak_samples) == 0) continue;
    auto entry = std::ranges::find_if(entries, [&, &its = site](const OutsideHeap& other) {
      return other.kind() == its.kind && other.module() == its.module;
    });
    if (entry == entries.end()) {
      entry = entries.emplace(entry);
      entry->set_kind(site.kind);
      entry->set_module(site.module);
    }
    // A page that is only read is sampled too, and takes no anonymous memory.
    const auto capped = [&](uint64_t bytes) { return std::min(bytes, heap.peak_anonymous_bytes); };
    entry->set_bytes(capped(entry->bytes() + beyond_blocks(samples)));
    entry->set_peak_bytes(capped(entry->peak_bytes() + beyond_blocks(peak_samples)));
  }
  std::erase_if(entries, [](const auto& entry) { return entry.peak_bytes() < kLeastListedBytes; });
  std::ranges::stable_sort(entries, std::greater(), &OutsideHeap::peak_bytes);
  for (size_t id = 0; entry_of_site != nullptr && id < sites_.size(); ++id) {
    const Counted& counted = sites_[id];
    for (uint32_t number = 0; number < entries.size(); ++number) {
      if (!counted.site.is_in_counted_call && entries[number].kind() == counted.site.kind &&
          entries[number].module() == counted.site.module &&
          counted.peak_samples * kSiteSampleBytes > memory_for_blocks(counted.block_bytes, 0)) {
        (*entry_of_site)[id] = number + 1;
      }
    }
  }
  return entries;
}

}  // namespace alloctrace::model
