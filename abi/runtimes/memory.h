#pragma once

#include "abi/runtimes.h"

// Each side defines it: the eight bytes at any address, or 0 if they cannot be read.
static __u64 runtime_word(__u64 address);

// Of a field of 1, 2, 4 or 8 bytes.
SHARED_INLINE __u64 runtime_field(__u64 address, __u32 bytes) {
  const __u32 spare_bits = (64 - 8 * bytes) & 63;
  return runtime_word(address) << spare_bits >> spare_bits;
}
