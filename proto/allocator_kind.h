#pragma once

#include "proto/recording.pb.h"

namespace alloctrace::proto {

// An allocator of that kind, with the name that reports show for it.
Allocator make_allocator(Allocator::Kind kind);

// Migrates a recording that was written before allocators had a kind.
void derive_allocator_kinds(Recording& recording);

}  // namespace alloctrace::proto
