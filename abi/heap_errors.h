// What the checker in a process (inprocess/checker/) tells the tracer under `run --errors`.
//
// A block outlives the ID of its stack, and a child inherits blocks whose stacks only its parent
// has sent. So the checker has the tracer keep each stack under a key that is unique in the run:
//
//   FRAMES id=7 ...     KEPT_STACK id=7, key 31     ERROR seen 45, allocated 31, freed 38
#pragma once

#include "abi/types.h"

// These two have the numbers of MemoryError's enumerations in proto/recording.proto.
enum heap_error_kind {
  HEAP_DOUBLE_FREE = 1,
  HEAP_INVALID_FREE,
  HEAP_MISMATCHED_FREE,
  HEAP_WRONG_SIZE,
  HEAP_WRITE_PAST_END,
  HEAP_WRITE_BEFORE_START,
  HEAP_WRITE_AFTER_FREE,
  HEAP_UNINITIALISED_OUTPUT,
  HEAP_CRASH_CHECKED = 255,  // no error: every block has been checked after a crash
};

enum heap_error_moment {
  FOUND_AT_ONCE,
  FOUND_AT_FREE,
  FOUND_AFTER_QUARANTINE,
  FOUND_AT_EXIT,
  FOUND_AT_CRASH,
};

enum heap_family { BY_MALLOC, BY_NEW, BY_NEW_ARRAY, HEAP_FAMILIES };

#define UNKNOWN_BLOCK (~0ULL)

struct heap_error {
  __u32 seen, allocated, freed;  // keys of stacks; 0 for none
  __u8 kind, moment;
  __u8 allocated_by, freed_by;  // of a mismatch
  __s64 offset;                 // from the block's start
  __u64 block_bytes;            // or UNKNOWN_BLOCK
  __u64 bytes;                  // that are wrong; or the size that was given
};

enum { HEAP_ERROR_WORDS = sizeof(struct heap_error) / sizeof(__u64) };
