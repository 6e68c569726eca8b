#include "daemon/kernel/process_memory.h"

#include <fcntl.h>
#include <linux/kernel-page-flags.h>

#include <algorithm>

#include "base/files.h"
#include "bpf/sampling.h"
#include "daemon/kernel/maps_line.h"
#include "daemon/kernel/process.h"

namespace alloctrace::kernel {
namespace {

constexpr size_t kMaxMapsBytes = size_t{1} << 30;

// Each group costs a system call. A range much larger than all that is resident is mostly empty.
constexpr uint64_t kAlwaysSurveyedBytes = uint64_t{16} << 30;
constexpr uint64_t kSurveyedPerResidentByte = 16;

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

ProcessMaps parse_maps(std::string_view text) {
  ProcessMaps maps;
  for (RuntimeAddress reached; !text.empty();) {
    const auto line = parse_maps_line(take_until(text, '\n'));
    if (!line) continue;
    if (line->is_executable()) {
      maps.code.push_back(
          {line->start, line->end, line->offset, line->inode, std::string(line->path)});
    }
    // The file is read in pieces while the process runs on, so a line may repeat a range.
    const Extent fresh{std::max(line->start, reached), line->end};
    if (fresh.start >= fresh.end || line->path == "[vsyscall]") continue;
    reached = fresh.end;
    append_extent(maps.all, fresh);
    if (line->is_writable() && line->is_private()) append_extent(maps.private_writable, fresh);
  }
  return maps;
}

Result<ProcessMaps> read_maps(pid_t pid) {
  return read_file(process_folder(pid) + "/maps", kMaxMapsBytes).map(parse_maps);
}

Result<std::vector<MappedCode>> read_mapped_code(pid_t pid) {
  return read_maps(pid).map([](ProcessMaps maps) { return std::move(maps.code); });
}

Result<ResidentSample> read_resident_sample(pid_t pid, uint32_t image) {
  const auto maps = read_maps(pid);
  const auto status = read_status(pid);
  const UniqueFd pagemap(open((process_folder(pid) + "/pagemap").c_str(), O_RDONLY | O_CLOEXEC));
  const UniqueFd frame_flags(open("/proc/kpageflags", O_RDONLY | O_CLOEXEC));
  const auto gone = [pid] { return fail(ErrorKind::kNotFound, "process {} has ended", pid); };
  if (!maps || maps->all.empty() || !status || !pagemap) return gone();

  uint64_t allowance =
      kAlwaysSurveyedBytes + kSurveyedPerResidentByte * status->anonymous_bytes.value_or(0);
  ResidentSample sample;
  for (const Extent& range : maps->private_writable) {
    if (range.end - range.start > allowance) {
      sample.skipped.push_back(range);
      continue;
    }
    allowance -= range.end - range.start;
    const uint64_t first = range.start.value / kPageBytes;
    const uint64_t end = range.end.value / kPageBytes;
    for (uint64_t group = first / PAGE_GROUP; group * PAGE_GROUP < end; ++group) {
      const uint64_t page = sampled_page_of_group(image, group);
      if (page < first || page >= end) continue;
      uint64_t entry = 0;
      if (!read_entry(pagemap, page, entry)) return gone();
      if (is_anonymous_memory(entry, frame_flags)) sample.pages.push_back(page);
    }
  }
  return sample;
}

}  // namespace alloctrace::kernel
