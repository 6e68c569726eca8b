#include "analysis/leaks/process_memory.h"

#include <fcntl.h>

#include <algorithm>

#include "os/pagemap.h"
#include "os/process_maps.h"

namespace alloctrace::leaks {
namespace {

constexpr uint64_t kWindowBytes = 128 << 10;
constexpr uint64_t kPagemapEntriesPerRead = 32768;

bool is_device(const os::MapsEntry& entry) {
  for (std::string_view flags = entry.details.find("VmFlags").value_or(""); !flags.empty();) {
    const std::string_view flag = os::take_until(flags, ' ');
    if (flag == "io" || flag == "pf") return true;
  }
  const std::string_view path = entry.path;
  return path.starts_with("/dev/") && !path.starts_with("/dev/zero") &&
         !path.starts_with("/dev/shm/") && !path.starts_with("/dev/hugepages/");
}

Mapping mapping_of(const os::MapsEntry& entry) {
  const auto has = [&](std::string_view key) { return entry.details.number(key) != 0; };
  return {.range = {entry.range.start.value, entry.range.end.value},
          .path = std::string(entry.path),
          .readable = entry.is_readable(),
          .writable = entry.is_writable(),
          .executable = entry.is_executable(),
          .device = is_device(entry),
          .populated = has("Rss") || has("Swap") || has("Shared_Hugetlb") || has("Private_Hugetlb"),
          .written = has("Anonymous") || has("Swap")};
}

}  // namespace

Result<ProcessMemory> ProcessMemory::open(pid_t thread) {
  const std::string path = fmt::format("/proc/{}/mem", thread);
  ProcessMemory memory;
  memory.memory_.reset(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!memory.memory_) return fail_errno("cannot open {}", path);
  const Status listed = os::read_smaps_entries(
      thread, [&](const os::MapsEntry& entry) { memory.mappings_.push_back(mapping_of(entry)); });
  if (!listed) return fail(listed.error());
  if (memory.mappings_.empty()) return fail(ErrorKind::kNotFound, "its memory was already gone");
  if (const Status found = memory.find_touched_pages(thread); !found) return fail(found.error());
  memory.window_words_.resize(kWindowBytes / kWordBytes);
  return memory;
}

Status ProcessMemory::find_touched_pages(pid_t thread) {
  const auto pagemap = os::Pagemap::open(thread);
  if (!pagemap) return fail(pagemap.error());
  std::vector<os::Pagemap::Entry> buffer(kPagemapEntriesPerRead);
  for (const Mapping& mapping : mappings_) {
    if (mapping.device || !mapping.populated) continue;
    if (mapping.is_file() && !mapping.holds_data()) continue;
    for (uint64_t page = mapping.range.start; page < mapping.range.end;) {
      const uint64_t wanted = std::min((mapping.range.end - page) / kPageBytes, buffer.size());
      const auto entries = pagemap->read(page / kPageBytes, std::span(buffer).first(wanted));
      if (!entries) return fail(entries.error());
      for (const os::Pagemap::Entry entry : *entries) {
        if (entry.is_populated()) append_range(touched_, {page, page + kPageBytes});
        page += kPageBytes;
      }
    }
  }
  return {};
}

const Mapping* ProcessMemory::mapping_at(uint64_t address) const {
  const auto found = std::partition_point(mappings_.begin(), mappings_.end(),
                                          [&](const Mapping& m) { return m.range.end <= address; });
  return found != mappings_.end() && found->range.contains(address) ? &*found : nullptr;
}

std::vector<MemoryRange>::const_iterator ProcessMemory::first_touched_after(
    uint64_t address) const {
  return std::partition_point(touched_.begin(), touched_.end(),
                              [&](MemoryRange run) { return run.end <= address; });
}

// A page that cannot be read stands as zeros.
void ProcessMemory::load_window(MemoryRange range) {
  const ssize_t got = pread(memory_.get(), window_words_.data(), range.bytes(), range.start);
  window_ = {range.start, range.start + (got > 0 ? got : kPageBytes)};
  if (got > 0) return;
  std::fill_n(window_words_.begin(), kPageBytes / kWordBytes, 0);
  unreadable_bytes_ += kPageBytes;
}

void ProcessMemory::for_each_piece(MemoryRange range, const Visit& visit) {
  uint64_t next = (range.start + kWordBytes - 1) & ~(kWordBytes - 1);
  const uint64_t end = range.end & ~(kWordBytes - 1);
  while (next < end) {
    if (!window_.contains(next)) {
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
  if (!mapping->is_file() && (run == touched_.end() || !run->contains(address))) return 0;
  uint64_t word = 0;
  return pread(memory_.get(), &word, sizeof word, address) == sizeof word ? word : 0;
}

}  // namespace alloctrace::leaks
