// The recorder: liballoctrace.so's mode under `alloctrace run`, which sends every call of the
// allocator to the tracer with its stack. abi/recorder.h has the overview.
#pragma once

#include <stdbool.h>

#pragma GCC visibility push(hidden)

bool is_recorder_wanted(void);

// At the first call to the allocator, or in the library's constructor if that comes first. It puts
// the recorder's hooks in place of next_functions.
void start_recorder(void);

// In the library's constructor. With a sanitizer the tracer is told, and nothing else is done.
void finish_starting_recorder(void);

#pragma GCC visibility pop
