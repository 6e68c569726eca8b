// Freed blocks wait here, so that a second free or a late write finds them as they were left.
#pragma once

#include "inprocess/checker/reports.h"

#pragma GCC visibility push(hidden)

bool create_quarantine(void);

// Adds a freed block. The oldest are then checked and passed to `release`, until the rest fit.
void quarantine(struct checked_call* call, uintptr_t block, size_t bytes,
                void (*release)(uintptr_t));

#pragma GCC visibility pop
