// Choosing processes by --pid, --name, --exe, --unit and --container, and by the agent's rules.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>

#include "base/container.h"

namespace alloctrace {

// These take fnmatch(3) patterns. An empty text fits none, not even "*", and every text fits where
// there is no pattern. A unit's may leave out ".service".
bool fits_pattern(const std::optional<std::string>& pattern, std::string_view text);
bool fits_unit(const std::optional<std::string>& pattern, std::string_view unit);
// A pattern without a slash is for the file's name. One with a slash is for the path, or its end.
bool fits_path(const std::optional<std::string>& pattern, std::string_view path);

struct ProcessIdentity {
  uint32_t pid = 0;
  uint32_t parent_pid = 0;
  std::string name;
  std::string executable;
  std::string unit;
  Container container;
};

// A process must meet every condition that is given.
struct ProcessSelection {
  bool is_empty() const { return !pid && !name && !executable && !unit && !container; }
  // Whether it is one PID and nothing else.
  bool is_single() const { return pid && !name && !executable && !unit && !container && !children; }

  bool matches(const ProcessIdentity& process) const;
  // With `children`, their descendants too.
  std::set<uint32_t> choose(std::span<const ProcessIdentity> processes) const;

  // As the user gave it: "--name nginx --unit web".
  std::string describe() const;

  std::optional<uint32_t> pid;
  std::optional<std::string> name;  // the process's, or its program file's
  std::optional<std::string> unit;
  std::optional<std::string> container;
  bool children = false;
  std::optional<std::string> executable;  // for fits_path()
};

}  // namespace alloctrace
