// The two variables that bring the recorder into a program. They are taken out of the environment
// that the program sees, and put back into that of each program that it starts.
#pragma once

#include <stdbool.h>
#include <stddef.h>

#pragma GCC visibility push(hidden)

// It works before libc has started, too. Null if the variable is not set.
const char* find_variable(char* const* environment, const char* name);
char** initial_environment(void);

void hide_recorder_variables(void);

// Puts them into `environ` for a call that starts a shell. False if there is no memory for that.
bool lend_recorder_variables(void);
void take_back_recorder_variables(void);

// `room` has as many bytes as the first returns, and is aligned for a pointer.
size_t bytes_with_recorder(char* const* environment);
char** add_recorder_variables(char* const* environment, void* room);

#pragma GCC visibility pop
