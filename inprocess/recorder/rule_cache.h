// The unwind rule of each return address that the tracer has been asked about.
#pragma once

#include "inprocess/recorder/session.h"

#pragma GCC visibility push(hidden)

bool create_rule_cache(void);

// `is_guess` says that the address came from a frame pointer. False if the tracer does not answer.
bool find_rule(uintptr_t pc, bool is_guess, struct unwind_rule* rule);

// Other code may now be loaded at the same addresses.
void forget_rules(void);

#pragma GCC visibility pop
