// What was overwritten is often why a program crashes, so a handler stands in for the default
// action of the signals of a crash. The program is told that they have their default action.
#pragma once

#include "inprocess/recorder/libc_hooks.h"

#pragma GCC visibility push(hidden)

extern const struct libc_hook signal_hooks[];

// After those hooks have been found. `before_death` is called once, in the handler.
void watch_for_crashes(void (*before_death)(void));

#pragma GCC visibility pop
