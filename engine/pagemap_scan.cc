#include "engine/pagemap_scan.h"

#include "abi/sampling.h"
#include "base/clock.h"
#include "engine/process_facts.h"
#include "os/pagemap.h"

namespace alloctrace::engine {
namespace {

// Each group costs a system call. A range much larger than all that is resident is mostly empty.
constexpr uint64_t kAlwaysScannedBytes = uint64_t{16} << 30;
constexpr uint64_t kScannedPerResidentByte = 16;

}  // namespace

std::optional<model::PagemapScan> scan_pagemap(uint32_t process, model::ImageId image) {
  const auto pid = static_cast<pid_t>(process);
  const uint64_t began_ns = monotonic_ns();
  const auto maps = os::read_maps(pid);
  const auto status = os::read_status(pid);
  const auto pagemap = os::Pagemap::open(pid);
  if (!maps || maps->all.empty() || !status || !pagemap) return std::nullopt;

  uint64_t allowance =
      kAlwaysScannedBytes + kScannedPerResidentByte * status->anonymous_bytes.value_or(0);
  std::vector<uint64_t> pages;
  std::vector<AddressRange> skipped;
  for (const AddressRange& range : maps->private_writable) {
    if (range.bytes() > allowance) {
      skipped.push_back(range);
      continue;
    }
    allowance -= range.bytes();
    const uint64_t first = range.start.value / kPageBytes;
    const uint64_t end = range.end.value / kPageBytes;
    for (uint64_t group = first / PAGE_GROUP; group * PAGE_GROUP < end; ++group) {
      const uint64_t page = sampled_page_of_group(image, group);
      if (page < first || page >= end) continue;
      os::Pagemap::Entry entry;
      if (!pagemap->read(page, {&entry, 1})) return std::nullopt;
      if (pagemap->is_resident_anonymous(entry)) pages.push_back(page);
    }
  }
  const auto rss = os::read_status(pid).map(rss_in).value_or(std::nullopt);
  if (!rss) return std::nullopt;
  return model::PagemapScan{began_ns, std::move(pages), std::move(skipped), *rss};
}

}  // namespace alloctrace::engine
