#pragma once

#include <stdbool.h>
#include <time.h>

#pragma GCC visibility push(hidden)

void find_precise_clock(void);

// CLOCK_MONOTONIC. False where that could take a system call that is forbidden. An injected
// recorder always makes one.
bool read_precise_clock(struct timespec* now);

#pragma GCC visibility pop
