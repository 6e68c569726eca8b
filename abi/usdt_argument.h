// Where a USDT probe finds one of its arguments. The symbolizer works it out and BPF follows it.
#pragma once

#include "abi/arch.h"
#include "abi/types.h"

enum usdt_flag {
  USDT_IN_MEMORY = 1,  // the sum is the value's address
  USDT_SIGNED = 2,
  USDT_PLUS_SITE = 4,    // the sum includes the probe's own address
  USDT_PLUS_THREAD = 8,  // it includes the thread pointer
};

// displacement + base + index * scale
struct usdt_argument {
  __s64 displacement;
  __u8 base, index;  // from 1 to USDT_REGISTERS; 0 means that there is none
  __u8 scale;
  __u8 shift;  // bits to drop from the right, as for %ah
  __u8 bytes;  // 1, 2, 4 or 8; 0 when there is no such argument
  __u8 flags;
  __u8 unused[2];
};
