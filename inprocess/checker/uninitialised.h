// New blocks are filled with a pattern, which is looked for in what the program writes out.
#pragma once

#include "inprocess/checker/reports.h"

// What the pointer_argument of a hook with ROLE_OUTPUT leads to. It is the site's `result`.
enum output_form { OUTPUT_BYTES, OUTPUT_STREAM, OUTPUT_VECTORS, OUTPUT_MESSAGE, OUTPUT_MESSAGES };

#pragma GCC visibility push(hidden)

void choose_pattern(void);

// From `offset` on.
void fill_as_uninitialised(uintptr_t block, size_t offset, size_t bytes);

void check_output(struct checked_call* call);

#pragma GCC visibility pop
