#include "analysis/maps/explain_maps.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <tuple>

#include "analysis/maps/maps_report.h"
#include "base/deleted_path.h"
#include "base/files.h"
#include "base/process_selection.h"
#include "base/text.h"
#include "os/process.h"
#include "os/vdso.h"
#include "symbolizer/worker.h"

namespace alloctrace::maps {
namespace {

using symbolizer::kVdsoName;
using symbolizer::Mapping;

constexpr size_t kMaxSegments = 128;

struct MappedFile {
  std::string path;  // as the kernel gives it
  uint64_t inode = 0;
  std::vector<const Mapping*> mappings;
};

struct AddressSpace {
  std::vector<Mapping> mappings;
  std::vector<MappedFile> files;  // Mapping::file is 1 for the first
};

Status read_address_space(pid_t pid, const std::string& name, AddressSpace& space) {
  std::map<std::tuple<std::string_view, uint64_t, std::string_view>, size_t> numbers;
  const Status read = os::read_maps_entries(pid, [&](const os::MapsEntry& entry) {
    Mapping mapping{.range = entry.range,
                    .permissions = std::string(entry.permissions),
                    .offset = entry.offset,
                    .name = printable(entry.path)};
    // Of entries that repeat addresses, the last is the newest.
    while (!space.mappings.empty() && space.mappings.back().range.end > mapping.range.start) {
      space.mappings.pop_back();
    }
    if (entry.inode != 0 || entry.path == kVdsoName) {
      const auto [known, is_new] =
          numbers.try_emplace({entry.device, entry.inode, entry.path}, numbers.size() + 1);
      if (is_new) space.files.push_back({std::string(entry.path), entry.inode});
      mapping.file = known->second;
    }
    space.mappings.push_back(std::move(mapping));
  });
  if (!read && read.error().kind == ErrorKind::kDenied) {
    return fail(ErrorKind::kDenied, "not allowed to read the mappings of process {} ({}); use sudo",
                pid, name);
  }
  if (!read) return fail(read.error());
  if (space.mappings.empty()) {
    return fail(ErrorKind::kNotFound, "process {} ({}) has already ended", pid, name);
  }
  for (const Mapping& mapping : space.mappings) {
    if (mapping.file != 0) space.files[mapping.file - 1].mappings.push_back(&mapping);
  }
  return {};
}

Result<UniqueFd> open_file(pid_t pid, const MappedFile& file) {
  const Mapping& first = *file.mappings.front();
  if (file.path == kVdsoName) return os::copy_vdso(pid);
  auto opened = os::open_mapped_file(
      pid, {first.range.start, first.range.end, first.offset, file.inode, file.path});
  if (!opened && geteuid() != 0 && file.path.ends_with(kDeletedMark)) {
    return fail(ErrorKind::kDenied, "only root can open a deleted file; use sudo");
  }
  return opened;
}

bool has_permission(const Mapping* mapping, char letter) {
  return mapping->permissions.find(letter) != std::string::npos;
}

void add_other_file(const std::vector<const Mapping*>& mappings, std::string reason,
                    MapsReport& report) {
  if (mappings.empty()) return;
  auto& other = report.other_files.emplace_back(
      MapsReport::OtherFile{mappings.front()->name, std::move(reason)});
  for (const Mapping* mapping : mappings) {
    other.ranges.push_back(mapping->range);
    other.may_hold_code = other.may_hold_code || has_permission(mapping, 'x');
  }
}

void add_file(const MappedFile& file, const AddressSpace& space, symbolizer::Worker& worker,
              MapsReport& report) {
  // Loaders map privately, so databases, devices and shared memory need not be opened.
  if (std::ranges::all_of(file.mappings, [](const Mapping* m) { return has_permission(m, 's'); })) {
    return add_other_file(file.mappings, "a shared mapping", report);
  }
  const auto layout = open_file(report.pid, file).and_then([&](const UniqueFd& opened) {
    return worker.layout(opened.get());
  });
  if (!layout) return add_other_file(file.mappings, layout.error().message, report);
  if (layout->segments.size() > kMaxSegments) {
    return add_other_file(file.mappings,
                          fmt::format("it has {} PT_LOAD segments; the limit is {}",
                                      layout->segments.size(), kMaxSegments),
                          report);
  }

  const std::string_view path = without_deleted_mark(file.path);
  const bool is_deleted = path != file.path;
  std::vector<const Mapping*> loaded;
  for (const symbolizer::Load& load : find_loads(*layout, file.mappings)) {
    report.modules.push_back({printable(path), is_deleted, layout->build_id, layout->segments,
                              explain_load(*layout, load, space.mappings)});
    loaded.insert(loaded.end(), load.mappings.begin(), load.mappings.end());
  }
  std::ranges::sort(loaded);
  std::vector<const Mapping*> rest;
  std::ranges::set_difference(file.mappings, loaded, std::back_inserter(rest));
  add_other_file(rest,
                 loaded.empty() ? "an ELF file, but not mapped as its segments ask"
                                : "a further mapping of a module's file, outside the module",
                 report);
}

// "libc" is enough for libc.so.6, and does not fit libcap.so.2.
bool fits_module(const std::optional<std::string>& pattern, std::string_view path) {
  return !pattern || fits_path(pattern, path) || fits_path(*pattern + ".so*", path) ||
         fits_path(*pattern + "-[0-9]*.so*", path) || path == "[" + *pattern + "]";
}

Failure no_such_module(const std::string& pattern, const AddressSpace& space,
                       const MapsReport& report) {
  constexpr size_t kMostNamed = 40;
  std::vector<std::string> names;
  for (const MappedFile& file : space.files) {
    if (std::ranges::any_of(file.mappings, [](const Mapping* m) { return has_permission(m, 'x'); }))
      names.push_back(printable(base_name(without_deleted_mark(file.path))));
  }
  if (const size_t count = names.size(); count > kMostNamed) {
    names.resize(kMostNamed);
    names.push_back(fmt::format("and {} more", count - kMostNamed));
  }
  return fail(ErrorKind::kNotFound, "no file matches --module {} in {} ({}), which has {}",
              printable(pattern), report.pid, report.name, fmt::join(names, ", "));
}

}  // namespace

Result<std::string> explain_maps(const MapsOptions& options) {
  const auto status = os::read_status(options.pid);
  if (!status) return fail(status.error());
  if (status->kernel_thread) {
    return fail(ErrorKind::kInvalid, "{} ({}) is a kernel thread: it has no mappings", options.pid,
                status->name);
  }
  MapsReport report{.pid = status->pid, .name = status->name};
  AddressSpace space;
  if (auto read = read_address_space(report.pid, report.name, space); !read) {
    return fail(read.error());
  }

  symbolizer::Worker worker;
  if (auto started = worker.start(); !started) return fail(started.error());
  for (const MappedFile& file : space.files) {
    if (fits_module(options.module, file.path)) add_file(file, space, worker, report);
  }
  if (options.module && report.modules.empty() && report.other_files.empty())
    return no_such_module(*options.module, space, report);
  std::ranges::sort(report.modules, {},
                    [](const auto& module) { return module.load.mmap.start.value; });
  return options.json ? maps_json(report) : maps_text(report);
}

}  // namespace alloctrace::maps
