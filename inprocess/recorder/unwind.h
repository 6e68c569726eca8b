#pragma once

#include "inprocess/recorder/session.h"

// Walks the stack of a call to `function`, sends it and caches it. Returns its number, or NO_STACK
// if the tracer is gone.
__attribute__((visibility("hidden"))) __u64 send_stack(const struct call_frame* frame,
                                                       unsigned hook, uintptr_t function);
