// Fixed-width integers for headers that BPF programs and the daemon share.
#pragma once

#ifdef __bpf__
typedef signed char __s8;
typedef unsigned char __u8;
typedef short __s16;
typedef unsigned short __u16;
typedef int __s32;
typedef unsigned int __u32;
typedef long long __s64;
typedef unsigned long long __u64;
#else
#include <linux/types.h>
#endif

#define SHARED_INLINE static inline __attribute__((always_inline))
