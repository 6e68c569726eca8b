#pragma once

#include <span>
#include <vector>

#include "analysis/leaks/heap_block.h"

namespace alloctrace::leaks {

// The addresses inside blocks by which a program ordinarily holds them: past the count of an array
// from new[], a 64-bit length or the header of an old std::string, and at an object's further base
// classes. These are memcheck's default heuristics. Both the blocks and the result are in order.
std::vector<uint64_t> find_owning_interior_pointers(ProcessMemory& memory,
                                                    std::span<const HeapBlock> blocks);

}  // namespace alloctrace::leaks
