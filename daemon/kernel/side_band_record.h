#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <variant>

#include "base/addresses.h"

namespace alloctrace::kernel {

// An executable mapping, from PERF_RECORD_MMAP2 or /proc/PID/maps.
struct MappedCode {
  RuntimeAddress start;
  RuntimeAddress end;
  FileOffset offset;
  uint64_t inode = 0;  // 0 for anonymous memory
  std::string path;
  uint64_t device = 0;  // in the kernel's own encoding; 0 if it is not known
};

struct Renamed {
  std::string name;
  bool by_exec = false;
};

struct Forked {
  uint32_t parent_pid = 0;  // the record's own PID for a new thread
};

struct Exited {};

struct RecordsLost {
  uint64_t count = 0;
};

struct SideBandRecord {
  uint64_t time_ns = 0;
  uint32_t pid = 0;
  uint32_t thread = 0;
  std::variant<MappedCode, Renamed, Forked, Exited, RecordsLost> what;
};

// One whole perf record that ends in its sample's TID and TIME. Nothing for another type, or for
// one that is too short.
std::optional<SideBandRecord> parse_side_band_record(std::span<const std::byte> bytes);

}  // namespace alloctrace::kernel
