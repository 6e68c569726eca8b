#include "engine/probes/breakpoints.h"

#include <fcntl.h>

#include <algorithm>

#include "abi/arch.h"
#include "engine/mapped_module.h"
#include "os/process.h"

namespace alloctrace::engine {
namespace {

struct FileMapping {
  AddressRange range;
  FileOffset offset;
  bool executable = false;
  bool writable = false;

  // Where offset 0 would lie.
  uint64_t origin() const { return range.start.value - offset.value; }
};

// The private mappings that hold a breakpoint.
std::vector<FileMapping> find_probed_mappings(const Breakpoints& breakpoints, pid_t pid) {
  std::vector<FileMapping> found;
  static_cast<void>(os::read_maps_entries(pid, [&](const os::MapsEntry& entry) {
    const auto first = breakpoints.original_bytes.lower_bound(entry.offset);
    if (entry.is_private() &&
        portable_file_key(entry.inode, 0, 0).inode == breakpoints.file.inode &&
        first != breakpoints.original_bytes.end() &&
        first->first - entry.offset < entry.range.bytes()) {
      found.push_back({entry.range, entry.offset, entry.is_executable(), entry.is_writable()});
    }
  }));
  // Another file system may have the same inode number.
  std::erase_if(found, [&](const FileMapping& mapping) {
    const auto bytes = os::size_of_mapped_file(pid, mapping.range);
    return bytes && *bytes != breakpoints.file.bytes;
  });
  return found;
}

// A loader maps whole pages, so the segments next to the code can hold a part of it. Such a mapping
// lies exactly where its segment belongs.
bool is_part_of_load(const FileMapping& mapping, const FileMapping& code,
                     const std::vector<symbolizer::Segment>& segments) {
  const auto shift = [](const symbolizer::Segment& segment) {
    return segment.address.value - segment.offset.value;
  };
  return std::ranges::any_of(segments, [&](const symbolizer::Segment& text) {
    return text.is_executable() && std::ranges::any_of(segments, [&](const auto& segment) {
             return mapping.origin() - shift(segment) == code.origin() - shift(text);
           });
  });
}

}  // namespace

std::string Breakpoints::exposure_in(pid_t pid) const {
  const std::vector<FileMapping> mappings = find_probed_mappings(*this, pid);
  for (const FileMapping& mapping : mappings) {
    if (mapping.executable && mapping.writable)
      return fmt::format("it rewrites the code of {}", name);
    const auto is_its_code = [&](const FileMapping& code) {
      return code.executable && is_part_of_load(mapping, code, segments);
    };
    if (!mapping.executable && std::ranges::none_of(mappings, is_its_code))
      return fmt::format("it maps {} as data, where it would read the probes' breakpoints", name);
  }
  return "";
}

bool Breakpoints::is_executed_by(pid_t pid) const {
  return std::ranges::any_of(find_probed_mappings(*this, pid), &FileMapping::executable);
}

void Breakpoints::erase_for(const hold_request& request) const {
  const auto pid = static_cast<pid_t>(request.pid);
  std::vector<FileMapping> mappings;
  if (request.reason == HOLD_DEBUGGER) {
    mappings = find_probed_mappings(*this, pid);
  } else if (same_file(request.file, file)) {
    const auto text = std::ranges::find_if(segments, &symbolizer::Segment::is_executable);
    mappings.push_back(
        {{{request.start}, {request.end}},
         request.offset == HOLD_PROGRAM_TEXT ? text->offset : FileOffset{request.offset}});
  }
  if (mappings.empty()) return;
  const UniqueFd memory(open((os::process_folder(pid) + "/mem").c_str(), O_RDWR | O_CLOEXEC));
  for (const FileMapping& mapping : mappings) {
    for (const auto& [offset, original] : original_bytes) {
      const RuntimeAddress address{mapping.origin() + offset.value};
      const auto at = static_cast<off_t>(address.value);
      uint8_t present = 0;
      if (mapping.range.contains(address) && pread(memory.get(), &present, 1, at) == 1 &&
          present == BREAKPOINT_BYTE && pwrite(memory.get(), &original, 1, at) != 1) {
        return;  // closing the events will do it
      }
    }
  }
}

}  // namespace alloctrace::engine
