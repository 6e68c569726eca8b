// Hooks on the functions of libc that start programs, limit or confine the process or get round the
// allocator hooks. Each list ends with a null name.
#pragma once

#include <stdbool.h>

struct libc_hook {
  const char* name;
  void* hook;
  void* original;  // where to store the function that it stands for; null if it is not needed
  bool is_for_old_version;  // where that is a function of its own
};

#pragma GCC visibility push(hidden)

extern const struct libc_hook exec_hooks[], process_hooks[], limit_hooks[];

// For these system calls, when they are made through syscall().
int on_execve(const char* path, char* const* arguments, char* const* environment);
int on_execveat(int fd, const char* path, char* const* arguments, char* const* environment,
                int flags);

// Whether the hooked allocator is libc's own.
extern bool allocator_is_libc;

#pragma GCC visibility pop
