#include <span>
#include <variant>

#include "base/text.h"
#include "os/cgroups.h"
#include "os/process_maps.h"
#include "sources/ebpf/perf_record.h"
#include "tests/fuzz/target.h"

namespace alloctrace::fuzz {
namespace {

void fuzz_perf_record(std::string_view input) {
  const auto record = ebpf::parse_perf_record(std::as_bytes(std::span(input)));
  if (!record) return;
  if (const auto* code = std::get_if<os::MappedCode>(&record->what)) {
    require(input.find(code->path) != std::string_view::npos, "a path is a part of its record");
  } else if (const auto* renamed = std::get_if<ebpf::Renamed>(&record->what)) {
    require(input.find(renamed->name) != std::string_view::npos, "a name is a part of its record");
  }
}

void require_in_order(const std::vector<AddressRange>& extents) {
  RuntimeAddress reached;
  for (const AddressRange& extent : extents) {
    require(reached <= extent.start && extent.start < extent.end, "extents ascend");
    reached = extent.end;
  }
}

// /proc/PID/maps, smaps and cgroup.
void fuzz_proc(std::string_view input) {
  const os::ProcessMaps maps = os::parse_maps(input);
  require_in_order(maps.all);
  require_in_order(maps.private_writable);
  size_t entries = 0;
  os::parse_maps_entries(input, [&](const os::MapsEntry& entry) {
    ++entries;
    const std::string_view rss = entry.details.find("Rss").value_or("");
    require(input.find(rss) != std::string_view::npos, "a value is a part of its file");
  });
  require(entries >= maps.code.size(), "smaps has every mapping");
  const os::CgroupInfo info = os::parse_cgroup_info(input);
  for (const std::string& text : {info.cgroup, info.unit, info.container.key}) {
    require(printable(text) == text, "a cgroup's name is printable");
  }
}

const Target kPerfRecord("perf_record", fuzz_perf_record);
const Target kProc("proc", fuzz_proc);

}  // namespace
}  // namespace alloctrace::fuzz
