#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "base/addresses.h"
#include "os/proc_text.h"

namespace alloctrace::os {

// A line of /proc/PID/maps, or the first of an entry in smaps.
struct MapsLine {
  RuntimeAddress start;
  RuntimeAddress end;
  std::string_view rights;  // as "r-xp"
  FileOffset offset;
  std::string_view device;
  uint64_t inode = 0;
  std::string_view path;

  bool is_readable() const { return rights[0] == 'r'; }
  bool is_writable() const { return rights[1] == 'w'; }
  bool is_executable() const { return rights[2] == 'x'; }
  bool is_private() const { return rights[3] == 'p'; }
};

// Nothing for any other line. The result refers to `text`.
inline std::optional<MapsLine> parse_maps_line(std::string_view text) {
  MapsLine line;
  line.start = {to_number(take_until(text, '-'), 16)};
  line.end = {to_number(take_until(text, ' '), 16)};
  line.rights = take_until(text, ' ');
  if (line.rights.size() != 4 || line.start >= line.end) return std::nullopt;
  line.offset = {to_number(take_until(text, ' '), 16)};
  line.device = take_until(text, ' ');
  line.inode = to_number(take_until(text, ' '));
  line.path = trim_start(text);
  return line;
}

}  // namespace alloctrace::os
