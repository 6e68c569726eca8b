// What /proc says of the memory of the whole host.
#pragma once

#include <cstdint>
#include <optional>

#include "proto/recording.pb.h"

namespace alloctrace::os {

proto::Postmortem::Host read_host_memory();
uint64_t read_max_map_count();

// Each is 0 where the kernel has no such pages.
uint64_t read_default_huge_page_bytes();  // of MAP_HUGETLB
uint64_t read_transparent_huge_page_bytes();

// How long some task has waited for memory since boot. Nothing where the kernel keeps no pressure
// figures.
std::optional<uint64_t> read_memory_stall_ns();

}  // namespace alloctrace::os
