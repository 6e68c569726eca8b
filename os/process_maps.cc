#include "os/process_maps.h"

#include <elf.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <filesystem>

#include "base/files.h"
#include "os/process.h"

namespace alloctrace::os {
namespace {

constexpr size_t kMaxMapsBytes = size_t{1} << 30;
constexpr size_t kMaxSmapsBytes = size_t{2} << 30;

// Nothing for any other line.
std::optional<MapsEntry> parse_maps_line(std::string_view text) {
  MapsEntry entry;
  entry.range.start = {to_number(take_until(text, '-'), 16)};
  entry.range.end = {to_number(take_until(text, ' '), 16)};
  entry.permissions = take_until(text, ' ');
  if (entry.permissions.size() != 4 || entry.range.empty()) return std::nullopt;
  entry.offset = {to_number(take_until(text, ' '), 16)};
  entry.device = take_until(text, ' ');
  entry.inode = to_number(take_until(text, ' '));
  entry.path = trim_start(text);
  return entry;
}

Status read_entries(const std::string& path, size_t max_bytes, const MapsVisitor& visit) {
  return read_file(path, max_bytes).map([&](const auto& text) { parse_maps_entries(text, visit); });
}

}  // namespace

void parse_maps_entries(std::string_view text, const MapsVisitor& visit) {
  std::optional<MapsEntry> entry;
  for (const char* details = text.data(); !text.empty();) {
    if (auto next = parse_maps_line(take_until(text, '\n'))) {
      if (entry) visit(*entry);
      entry = next;
      details = text.data();
    } else if (entry) {
      entry->details = Fields(std::string_view(details, text.data()));
    }
  }
  if (entry) visit(*entry);
}

Status read_maps_entries(pid_t pid, const MapsVisitor& visit) {
  return read_entries(process_folder(pid) + "/maps", kMaxMapsBytes, visit);
}

void read_lowest_maps_entries(pid_t pid, const MapsVisitor& visit) {
  const UniqueFd file(open((process_folder(pid) + "/maps").c_str(), O_RDONLY | O_CLOEXEC));
  std::string text(kPageBytes, '\0');
  // Each read gives whole lines, up to a page of them.
  for (int pages = 0; pages < 4; ++pages) {
    const ssize_t bytes = read(file.get(), text.data(), text.size());
    if (bytes <= 0 || text[bytes - 1] != '\n') return;
    parse_maps_entries(std::string_view(text).substr(0, bytes), visit);
  }
}

Status read_smaps_entries(pid_t pid, const MapsVisitor& visit) {
  return read_entries(process_folder(pid) + "/smaps", kMaxSmapsBytes, visit);
}

uint64_t read_stack_bytes(pid_t pid) {
  constexpr uint64_t kLargestGuardBytes = 64 << 10;
  uint64_t bytes = 0;
  RuntimeAddress guard_end;
  static_cast<void>(read_smaps_entries(pid, [&](const MapsEntry& entry) {
    if (entry.path == "[stack]" || (entry.inode == 0 && entry.range.start == guard_end))
      bytes += entry.details.bytes("Anonymous");
    if (entry.inode == 0 && !entry.is_readable() && entry.range.bytes() <= kLargestGuardBytes)
      guard_end = entry.range.end;
  }));
  return bytes;
}

MappedCode as_mapped_code(const MapsEntry& entry) {
  std::string_view minor = entry.device;
  const uint64_t major = to_number(take_until(minor, ':'), 16);
  return {entry.range.start, entry.range.end,         entry.offset,
          entry.inode,       std::string(entry.path), major << 20 | to_number(minor, 16)};
}

std::optional<ProgramFile> read_program_file(pid_t pid) {
  const std::string link = process_folder(pid) + "/exe";
  std::error_code error;
  const std::string path = std::filesystem::read_symlink(link, error);
  struct stat info {};
  if (error || stat(link.c_str(), &info) != 0) return std::nullopt;
  const uint64_t device = uint64_t{major(info.st_dev)} << 20 | minor(info.st_dev);
  const std::string vector = read_file(process_folder(pid) + "/auxv", kPageBytes).value_or("");
  Elf64_auxv_t given{};
  for (size_t at = 0; at + sizeof given <= vector.size(); at += sizeof given) {
    std::memcpy(&given, &vector[at], sizeof given);
    if (given.a_type == AT_ENTRY)
      return ProgramFile{{.inode = info.st_ino, .path = path, .device = device},
                         {given.a_un.a_val}};
  }
  return std::nullopt;
}

ProcessMaps parse_maps(std::string_view text) {
  ProcessMaps maps;
  RuntimeAddress reached;
  parse_maps_entries(text, [&](const MapsEntry& entry) {
    const auto [start, end] = entry.range;
    if (entry.is_executable()) maps.code.push_back(as_mapped_code(entry));
    const AddressRange fresh{std::max(start, reached), end};
    if (fresh.empty() || entry.path == "[vsyscall]") return;
    reached = end;
    append_range(maps.all, fresh);
    if (entry.is_writable() && entry.is_private()) append_range(maps.private_writable, fresh);
  });
  return maps;
}

Result<ProcessMaps> read_maps(pid_t pid) {
  return read_file(process_folder(pid) + "/maps", kMaxMapsBytes).map(parse_maps);
}

Result<std::vector<MappedCode>> read_mapped_code(pid_t pid) {
  return read_maps(pid).map([](ProcessMaps maps) { return std::move(maps.code); });
}

}  // namespace alloctrace::os
