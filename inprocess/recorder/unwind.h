#pragma once

#include "inprocess/recorder/ring.h"

// Returns the number of the stack of a call to `function`, which is sent unless the tracer has it.
// `cached` is what the stack cache has for the call. NO_STACK if the tracer is gone.
__attribute__((visibility("hidden"))) __u64 send_stack(const struct call_frame* frame,
                                                       unsigned hook, uintptr_t function,
                                                       __u64 cached);
