// What only an injected hook does.
#pragma once

#include "inprocess/recorder/session.h"

enum { CALLS_PER_TIMING = 61 };  // a prime, so as not to keep step with the program's loops

#pragma GCC visibility push(hidden)

// The sampler's USDT probes, which are those of liballoctrace.so.
void fire_alloc_probe(uintptr_t block, __u64 bytes);
void fire_free_probe(uintptr_t block, __u64 is_temporary);

// Adds the ticks since then to the cost of the capture, for this call and those that were not
// timed.
void charge_time(__u64 since);

// For the hooks that are not on an allocator. True if it has answered the call itself, with 0.
bool on_other_call(const struct call_frame* frame, unsigned role);

#pragma GCC visibility pop
