#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <variant>

#include "os/process_maps.h"

namespace alloctrace::ebpf {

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
  uint64_t page_faults = 0;  // missed along with them
};

struct PerfRecord {
  uint64_t time_ns = 0;
  uint32_t pid = 0;
  uint32_t thread = 0;
  std::variant<os::MappedCode, Renamed, Forked, Exited, RecordsLost> what;
};

// One whole perf record that ends in its sample's TID and TIME. Nothing for another type, or for
// one that is too short.
std::optional<PerfRecord> parse_perf_record(std::span<const std::byte> bytes);

}  // namespace alloctrace::ebpf
