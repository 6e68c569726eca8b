// Hooks on the functions of libc that start programs, confine the process or get round the
// allocator hooks. Each list ends with a null name.
#pragma once

struct libc_hook {
  const char* name;
  void* hook;
  void* original;  // where to store the function that it stands for; null if it is not needed
};

#pragma GCC visibility push(hidden)

extern const struct libc_hook exec_hooks[], process_hooks[];

// Whether the hooked allocator is libc's own.
extern _Bool allocator_is_libc;

#pragma GCC visibility pop
