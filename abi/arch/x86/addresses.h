// What the bits of an x86 address mean.
#pragma once

enum { PAGE_BITS = 12, PAGE_BYTES = 1 << PAGE_BITS };

// A block's key is its address with the heap's ID in the top byte. Pointers carry no tag there.
enum { HEAP_ID_SHIFT = 56 };
