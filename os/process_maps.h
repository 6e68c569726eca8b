// What /proc says of a process's address space.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/addresses.h"
#include "base/result.h"
#include "os/proc_text.h"

namespace alloctrace::os {

// A line of /proc/PID/maps, or an entry of smaps. It refers to the text.
struct MapsEntry {
  AddressRange range;
  std::string_view permissions;  // as "r-xp"
  FileOffset offset;
  std::string_view device;
  uint64_t inode = 0;
  std::string_view path;
  Fields details;  // the further lines that smaps has

  bool is_readable() const { return permissions[0] == 'r'; }
  bool is_writable() const { return permissions[1] == 'w'; }
  bool is_executable() const { return permissions[2] == 'x'; }
  bool is_private() const { return permissions[3] == 'p'; }
};

// The file is read in pieces while the process runs on, so an entry may repeat addresses. A process
// that has ended has no entries.
using MapsVisitor = std::function<void(const MapsEntry&)>;
void parse_maps_entries(std::string_view text, const MapsVisitor& visit);
Status read_maps_entries(pid_t pid, const MapsVisitor& visit);
// Only the first hundred or so. The kernel's work grows with the number that it lists.
void read_lowest_maps_entries(pid_t pid, const MapsVisitor& visit);
Status read_smaps_entries(pid_t pid, const MapsVisitor& visit);  // slow: it walks every page

// The anonymous memory in RAM of the main stack, and of every mapping just above a small guard, as
// threads' stacks are. As slow as smaps.
uint64_t read_stack_bytes(pid_t pid);

// An executable mapping, from PERF_RECORD_MMAP2 or /proc/PID/maps.
struct MappedCode {
  RuntimeAddress start;
  RuntimeAddress end;
  FileOffset offset;
  uint64_t inode = 0;  // 0 for anonymous memory
  std::string path;
  uint64_t device = 0;  // in the kernel's own encoding
};

MappedCode as_mapped_code(const MapsEntry& entry);

struct ProgramFile {
  MappedCode file;  // with an empty range
  RuntimeAddress entry;
};

// What a 64-bit process executed, whether or not any of it is still mapped.
std::optional<ProgramFile> read_program_file(pid_t pid);

struct ProcessMaps {
  std::vector<MappedCode> code;
  std::vector<AddressRange> all;               // adjoining ones merged
  std::vector<AddressRange> private_writable;  // where anonymous pages can be
};

ProcessMaps parse_maps(std::string_view text);
Result<ProcessMaps> read_maps(pid_t pid);
Result<std::vector<MappedCode>> read_mapped_code(pid_t pid);

}  // namespace alloctrace::os
