#pragma once

// Writes one line to standard error. This is the library's only system call, so it is for start-up
// and for a program that is about to abort.
void print_message(const char* message);
