#include "analysis/leaks/process_memory.h"

#include <fcntl.h>

#include <algorithm>

#include "base/addresses.h"
#include "base/files.h"
#include "os/maps_line.h"

namespace alloctrace::leaks {
namespace {

constexpr size_t kMaxSmapsBytes = size_t{2} << 30;
constexpr uint64_t kWindowBytes = 128 << 10;
constexpr uint64_t kPagemapEntriesPerRead = 32768;
constexpr uint64_t kPresentOrSwapped = uint64_t{3} << 62;
constexpr uint64_t kGuardRegion = uint64_t{1} << 58;  // such a page also counts as swapped

Mapping mapping_of(const os::MapsLine& line) {
  const std::string_view path = line.path;
  return {.range = {line.start.value, line.end.value},
          .path = std::string(path),
          .readable = line.is_readable(),
          .writable = line.is_writable(),
          .executable = line.is_executable(),
          .device = path.starts_with("/dev/") && !path.starts_with("/dev/zero") &&
                    !path.starts_with("/dev/shm/") && !path.starts_with("/dev/hugepages/")};
}

void add_smaps_field(std::string_view line, Mapping& mapping) {
  const std::string_view key = os::take_until(line, ':');
  if (key == "VmFlags") {
    while (!line.empty()) {
      const std::string_view flag = os::take_until(line, ' ');
      mapping.device |= flag == "io" || flag == "pf";
    }
  } else if (os::to_number(line) != 0) {
    mapping.populated |= key == "Rss" || key == "Swap" || key.ends_with("_Hugetlb");
    mapping.written |= key == "Anonymous" || key == "Swap";
  }
}

}  // namespace

std::vector<Mapping> parse_smaps(std::string_view text) {
  std::vector<Mapping> mappings;
  while (!text.empty()) {
    const std::string_view line = os::take_until(text, '\n');
    if (const auto first = os::parse_maps_line(line)) {
      mappings.push_back(mapping_of(*first));
    } else if (!mappings.empty()) {
      add_smaps_field(line, mappings.back());
    }
  }
  return mappings;
}

Result<ProcessMemory> ProcessMemory::open(pid_t thread) {
  const std::string folder = fmt::format("/proc/{}/", thread);
  ProcessMemory memory;
  memory.memory_.reset(::open((folder + "mem").c_str(), O_RDONLY | O_CLOEXEC));
  if (!memory.memory_) return fail_errno("cannot open {}mem", folder);
  const auto smaps = read_file(folder + "smaps", kMaxSmapsBytes);
  if (!smaps) return fail(smaps.error());
  memory.mappings_ = parse_smaps(*smaps);
  if (memory.mappings_.empty()) return fail(ErrorKind::kNotFound, "its memory was already gone");
  if (const Status found = memory.find_touched_pages(folder + "pagemap"); !found) {
    return fail(found.error());
  }
  memory.window_words_.resize(kWindowBytes / kWordBytes);
  return memory;
}

Status ProcessMemory::find_touched_pages(const std::string& pagemap_path) {
  const UniqueFd pagemap(::open(pagemap_path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!pagemap) return fail_errno("cannot open {}", pagemap_path);
  std::vector<uint64_t> entries(kPagemapEntriesPerRead);
  for (const Mapping& mapping : mappings_) {
    if (mapping.device || !mapping.populated) continue;
    if (mapping.is_file() && !mapping.holds_data()) continue;
    for (uint64_t page = mapping.range.start; page < mapping.range.end;) {
      const uint64_t wanted = std::min((mapping.range.end - page) / kPageBytes, entries.size());
      const ssize_t got =
          pread(pagemap.get(), entries.data(), wanted * kWordBytes, page / kPageBytes * kWordBytes);
      if (got < 0) return fail_errno("cannot read {}", pagemap_path);
      if (got == 0) return fail(ErrorKind::kNotFound, "it was killed during the scan");
      for (const uint64_t entry : std::span(entries).first(got / kWordBytes)) {
        if ((entry & kPresentOrSwapped) != 0 && (entry & kGuardRegion) == 0) {
          if (touched_.empty() || touched_.back().end != page) touched_.push_back({page, page});
          touched_.back().end += kPageBytes;
        }
        page += kPageBytes;
      }
    }
  }
  return {};
}

const Mapping* ProcessMemory::mapping_at(uint64_t address) const {
  const auto found = std::partition_point(mappings_.begin(), mappings_.end(),
                                          [&](const Mapping& m) { return m.range.end <= address; });
  return found != mappings_.end() && found->range.holds(address) ? &*found : nullptr;
}

std::vector<Range>::const_iterator ProcessMemory::first_touched_after(uint64_t address) const {
  return std::partition_point(touched_.begin(), touched_.end(),
                              [&](Range run) { return run.end <= address; });
}

// A page that cannot be read stands as zeros.
void ProcessMemory::load_window(Range range) {
  const ssize_t got =
      pread(memory_.get(), window_words_.data(), range.end - range.start, range.start);
  window_ = {range.start, range.start + (got > 0 ? got : kPageBytes)};
  if (got > 0) return;
  std::fill_n(window_words_.begin(), kPageBytes / kWordBytes, 0);
  unreadable_bytes_ += kPageBytes;
}

void ProcessMemory::for_each_piece(Range range, const Visit& visit) {
  uint64_t next = (range.start + kWordBytes - 1) & ~(kWordBytes - 1);
  const uint64_t end = range.end & ~(kWordBytes - 1);
  while (next < end) {
    if (!window_.holds(next)) {
      const auto run = first_touched_after(next);
      if (run == touched_.end() || run->start >= end) return;
      next = std::max(next, run->start);
      const uint64_t page = round_down_to_page(next);
      load_window({page, std::min(page + kWindowBytes, run->end)});
    }
    const uint64_t bytes = std::min(end, window_.end) - next;
    visit(next, {&window_words_[(next - window_.start) / kWordBytes], bytes / kWordBytes});
    next += bytes;
  }
}

uint64_t ProcessMemory::word_at(uint64_t address) const {
  const Mapping* mapping = mapping_at(address);
  if (mapping == nullptr || mapping->range.end - address < kWordBytes) return 0;
  const auto run = first_touched_after(address);
  if (!mapping->is_file() && (run == touched_.end() || !run->holds(address))) return 0;
  uint64_t word = 0;
  return pread(memory_.get(), &word, sizeof word, address) == sizeof word ? word : 0;
}

}  // namespace alloctrace::leaks
