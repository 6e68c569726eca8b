#include "engine/probes/breakpoints.h"

#include <fcntl.h>

#include <algorithm>

#include "abi/arch.h"
#include "base/clock.h"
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

// A loader may begin by mapping all of a file as code, so an executable mapping counts as data only
// if it goes beyond the code and the file is also loaded elsewhere.
bool is_data(const FileMapping& mapping, const std::vector<FileMapping>& all,
             const std::vector<symbolizer::Segment>& segments) {
  const auto is_its_code = [&](const FileMapping& code) {
    return code.executable && is_part_of_load(mapping, code, segments);
  };
  if (!mapping.executable) return std::ranges::none_of(all, is_its_code);
  const auto holds_it = [&](const symbolizer::Segment& text) {
    return text.is_executable() && round_down_to_page(text.offset.value) <= mapping.offset.value &&
           mapping.offset.value + mapping.range.bytes() <=
               round_up_to_page(text.offset.value + text.file_bytes);
  };
  return std::ranges::none_of(segments, holds_it) &&
         std::ranges::any_of(all, [&](const FileMapping& other) {
           return other.executable && other.origin() != mapping.origin();
         });
}

// Where the held call has brought breakpoints within reach, as the process is now.
std::vector<FileMapping> find_revealed(const Breakpoints& breakpoints,
                                       const hold_request& request) {
  const auto pid = static_cast<pid_t>(request.pid);
  if (request.offset == HOLD_PROGRAM_TEXT) {
    const UniqueFd program(open((os::process_folder(pid) + "/exe").c_str(), O_PATH | O_CLOEXEC));
    const file_key now = identify_file(program.get()).value_or(file_key());
    if (!same_file(portable_file_key(now.inode, now.bytes, 0), breakpoints.file)) return {};
    const auto text =
        std::ranges::find_if(breakpoints.segments, &symbolizer::Segment::is_executable);
    return {{{{request.start}, {request.end}}, text->offset}};
  }
  const std::vector<FileMapping> all = find_probed_mappings(breakpoints, pid);
  std::vector<FileMapping> revealed;
  std::ranges::copy_if(all, std::back_inserter(revealed), [&](const FileMapping& mapping) {
    return request.reason != HOLD_DATA_MAPPING || is_data(mapping, all, breakpoints.segments);
  });
  return revealed;
}

}  // namespace

std::string Breakpoints::exposure_in(pid_t pid) const {
  const std::vector<FileMapping> mappings = find_probed_mappings(*this, pid);
  for (const FileMapping& mapping : mappings) {
    if (mapping.executable && mapping.writable)
      return fmt::format("it rewrites the code of {}", name);
    if (is_data(mapping, mappings, segments))
      return fmt::format("it maps {} as data, where it would read the probes' breakpoints", name);
  }
  return "";
}

bool Breakpoints::is_executed_by(pid_t pid) const {
  return std::ranges::any_of(find_probed_mappings(*this, pid), &FileMapping::executable);
}

// A thread that has run on may have put something else at those addresses. So the memory is opened
// first, which ties it to one program, and is written only while the thread cannot be running.
void Breakpoints::erase_for(const hold_request& request, bool is_paused) const {
  const bool is_concerned = request.reason == HOLD_INJECTOR
                                ? is_in_allocator
                                : request.reason == HOLD_DEBUGGER || same_file(request.file, file);
  if (!is_concerned) return;
  const std::string folder = os::process_folder(static_cast<pid_t>(request.pid));
  const UniqueFd memory(open((folder + "/mem").c_str(), O_RDWR | O_CLOEXEC));
  for (const FileMapping& mapping : find_revealed(*this, request)) {
    for (const auto& [offset, original] : original_bytes) {
      const RuntimeAddress address{mapping.origin() + offset.value};
      const auto at = static_cast<off_t>(address.value);
      uint8_t present = 0;
      if (!mapping.range.contains(address) || pread(memory.get(), &present, 1, at) != 1 ||
          present != BREAKPOINT_BYTE) {
        continue;
      }
      const bool is_held = is_paused || monotonic_ns() < request.deadline_ns;
      if (!is_held || pwrite(memory.get(), &original, 1, at) != 1) return;  // detaching will do it
    }
  }
}

}  // namespace alloctrace::engine
