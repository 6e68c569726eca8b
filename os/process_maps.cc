#include "os/process_maps.h"

#include <algorithm>

#include "base/files.h"
#include "os/maps_line.h"
#include "os/process.h"

namespace alloctrace::os {
namespace {

constexpr size_t kMaxMapsBytes = size_t{1} << 30;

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

}  // namespace alloctrace::os
