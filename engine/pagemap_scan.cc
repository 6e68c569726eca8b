#include "engine/pagemap_scan.h"

#include <fcntl.h>
#include <linux/kernel-page-flags.h>

#include "abi/sampling.h"
#include "base/clock.h"
#include "engine/process_facts.h"

namespace alloctrace::engine {
namespace {

// Each group costs a system call. A range much larger than all that is resident is mostly empty.
constexpr uint64_t kAlwaysScannedBytes = uint64_t{16} << 30;
constexpr uint64_t kScannedPerResidentByte = 16;

constexpr uint64_t kPresent = uint64_t{1} << 63;
constexpr uint64_t kFileOrShared = uint64_t{1} << 61;
constexpr uint64_t kMappedOnce = uint64_t{1} << 56;
constexpr uint64_t kFrameNumber = (uint64_t{1} << 55) - 1;

bool read_entry(const UniqueFd& table, uint64_t index, uint64_t& entry) {
  return pread(table.get(), &entry, sizeof entry, static_cast<off_t>(index * sizeof entry)) ==
         sizeof entry;
}

// A page that has only been read is the kernel's one page of zeros, and no part of the RSS.
bool is_anonymous_memory(uint64_t entry, const UniqueFd& frame_flags) {
  if ((entry & (kPresent | kFileOrShared)) != kPresent) return false;
  uint64_t flags = 0;
  return (entry & kMappedOnce) != 0 || !read_entry(frame_flags, entry & kFrameNumber, flags) ||
         (flags >> KPF_ZERO_PAGE & 1) == 0;
}

}  // namespace

std::optional<model::PagemapScan> scan_pagemap(uint32_t process, model::ImageId image) {
  const auto pid = static_cast<pid_t>(process);
  const uint64_t began_ns = monotonic_ns();
  const auto maps = os::read_maps(pid);
  const auto status = os::read_status(pid);
  const UniqueFd pagemap(
      open((os::process_folder(pid) + "/pagemap").c_str(), O_RDONLY | O_CLOEXEC));
  const UniqueFd frame_flags(open("/proc/kpageflags", O_RDONLY | O_CLOEXEC));
  if (!maps || maps->all.empty() || !status || !pagemap) return std::nullopt;

  uint64_t allowance =
      kAlwaysScannedBytes + kScannedPerResidentByte * status->anonymous_bytes.value_or(0);
  std::vector<uint64_t> pages;
  std::vector<Extent> skipped;
  for (const Extent& range : maps->private_writable) {
    if (range.end - range.start > allowance) {
      skipped.push_back(range);
      continue;
    }
    allowance -= range.end - range.start;
    const uint64_t first = range.start.value / kPageBytes;
    const uint64_t end = range.end.value / kPageBytes;
    for (uint64_t group = first / PAGE_GROUP; group * PAGE_GROUP < end; ++group) {
      const uint64_t page = sampled_page_of_group(image, group);
      if (page < first || page >= end) continue;
      uint64_t entry = 0;
      if (!read_entry(pagemap, page, entry)) return std::nullopt;
      if (is_anonymous_memory(entry, frame_flags)) pages.push_back(page);
    }
  }
  const auto rss = os::read_status(pid).map(rss_in).value_or(std::nullopt);
  if (!rss) return std::nullopt;
  return model::PagemapScan{began_ns, std::move(pages), std::move(skipped), *rss};
}

}  // namespace alloctrace::engine
