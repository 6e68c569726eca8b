#include "base/process_selection.h"

#include <fmt/format.h>
#include <fnmatch.h>

#include <map>
#include <vector>

#include "base/deleted_path.h"
#include "base/text.h"

namespace alloctrace {

bool fits_pattern(const std::optional<std::string>& pattern, std::string_view text) {
  return !pattern ||
         (!text.empty() && fnmatch(pattern->c_str(), std::string(text).c_str(), 0) == 0);
}

bool fits_unit(const std::optional<std::string>& pattern, std::string_view unit) {
  return !pattern || fits_pattern(pattern, unit) || fits_pattern(*pattern + ".service", unit);
}

bool fits_path(const std::optional<std::string>& pattern, std::string_view path) {
  if (!pattern) return true;
  path = without_deleted_mark(path);
  // A star in a bare name must not reach into the folders: "test*" is not for /test/bin/sh.
  if (pattern->find('/') == std::string::npos) {
    return *pattern == base_name(path) || fits_pattern(pattern, base_name(path));
  }
  const std::string relative = pattern->substr(pattern->starts_with("./") ? 2 : 0);
  return *pattern == path || fits_pattern(pattern, path) || fits_pattern("*/" + relative, path);
}

bool ProcessSelection::matches(const ProcessIdentity& process) const {
  const std::string_view program = without_deleted_mark(process.executable);
  return (!pid || process.pid == *pid) &&
         (fits_pattern(name, process.name) || fits_pattern(name, base_name(program)) ||
          name == program) &&
         fits_path(executable, process.executable) && fits_unit(unit, process.unit) &&
         process.container.fits(container);
}

std::set<uint32_t> ProcessSelection::choose(std::span<const ProcessIdentity> processes) const {
  std::vector<uint32_t> waiting;
  std::multimap<uint32_t, uint32_t> by_parent;
  for (const ProcessIdentity& process : processes) {
    if (matches(process)) waiting.push_back(process.pid);
    if (children) by_parent.emplace(process.parent_pid, process.pid);
  }
  std::set<uint32_t> chosen;
  while (!waiting.empty()) {
    const uint32_t next = waiting.back();
    waiting.pop_back();
    if (!chosen.insert(next).second) continue;
    for (auto [child, end] = by_parent.equal_range(next); child != end; ++child)
      waiting.push_back(child->second);
  }
  return chosen;
}

std::string ProcessSelection::describe() const {
  std::vector<std::string> flags;
  if (pid) flags.push_back(fmt::format("--pid {}", *pid));
  if (name) flags.push_back("--name " + printable(*name));
  if (executable) flags.push_back("--exe " + printable(*executable));
  if (unit) flags.push_back("--unit " + printable(*unit));
  if (container) flags.push_back("--container " + printable(*container));
  return fmt::format("{}", fmt::join(flags, " "));
}

}  // namespace alloctrace
