#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <variant>

#include "engine/batch.h"
#include "os/process_maps.h"

namespace alloctrace::ebpf {

using engine::Exited;
using engine::Forked;
using engine::RecordsLost;
using engine::Renamed;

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
