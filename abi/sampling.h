// Which allocations and which pages are sampled, in the integer arithmetic that BPF has.
#pragma once

#include "abi/types.h"

// Bytes up to and including the next sampled one: exponential with mean `mean_bytes`, rounded up.
// `random` is uniform. There are no branches, so the verifier sees one path.
SHARED_INLINE __u64 draw_sample_gap(__u32 random, __u32 mean_bytes) {
  enum { FRACTION_BITS = 20 };
  const __u64 ln2 = 2977044472;  // in units of 2^-32

  // Shift the top bit to bit 31. What is left is a number in [1, 2), in units of 2^-31.
  __u64 mantissa = random | 1;
  __u64 halvings = 1;
  for (__u64 width = 16; width > 0; width /= 2) {
    const __u64 shift = (((mantissa >> (32 - width)) - 1) >> 63) * width;
    mantissa <<= shift;
    halvings += shift;
  }
  // Each squaring yields one more bit of its logarithm.
  __u64 fraction = 0;
  for (int i = 0; i < FRACTION_BITS; i++) {
    mantissa = mantissa * mantissa >> 31;
    const __u64 bit = mantissa >> 32;
    mantissa >>= bit;
    fraction = fraction << 1 | bit;
  }
  const __u64 minus_ln = ((halvings << FRACTION_BITS) - fraction) * ln2 >> 32;
  return (minus_ln * mean_bytes >> FRACTION_BITS) + 1;
}

enum { PAGE_GROUP_BITS = 6, PAGE_GROUP = 1 << PAGE_GROUP_BITS };

// The one sampled page of an aligned group. Choosing by address makes a refault replace the older
// sample, and one in every group leaves a contiguous range with almost no sampling error.
SHARED_INLINE __u64 sampled_page_of_group(__u32 image, __u64 group) {
  __u64 hash = (group + ((__u64)image << 40)) * 0x9e3779b97f4a7c15;
  hash = (hash ^ hash >> 32) * 0xd6e8feb86659fd93;
  return group << PAGE_GROUP_BITS | hash >> (64 - PAGE_GROUP_BITS);
}
