// The dynamic symbols of the objects that the loader has mapped.
//
// dlsym cannot serve here. It allocates, takes the loader's lock and resets dlerror(), and before
// glibc 2.34 it is in a library that the program may not have loaded. This code calls nothing
// outside itself, so it can run inside the first malloc, even while a sanitizer is starting.
#pragma once

#include <link.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct relocations {
  const ElfW(Rela) * first;
  size_t count;
};

struct dynamic_symbols {
  uintptr_t load_bias;
  ElfW(Sym) * symbols;
  const char* names;
  const ElfW(Versym) * versions;
  const uint32_t* gnu_hash;
  const uint32_t* sysv_hash;
  struct relocations plt_relocations;
  struct relocations data_relocations;  // without the relative ones at their start
  bool binds_now;
  bool prefers_old_versions;  // in lookups; the caller may set it
};

struct r_debug* debugger_interface(void);

// The program. `l_next` leads through the libraries that it started with, in the order in which the
// loader searches them, and then through those that it opened.
struct link_map* first_object(void);

// Null if dlmopen has loaded it into another namespace.
struct link_map* this_library(void);

struct dynamic_symbols read_dynamic_symbols(const struct link_map* object);

// These are null if the object does not define the name.
ElfW(Sym) * find_symbol(const struct dynamic_symbols* object, const char* name);
void* find_definition(const struct dynamic_symbols* object, const char* name);

// The same in the first object that does.
void* find_first_definition(const char* name);

// Before glibc 2.32 the loader exports a minimal malloc, which is only for its own start.
bool is_glibc_loader(const struct dynamic_symbols* object);

// Makes the loader pass over one of this library's definitions from now on.
void withdraw_symbol(const struct dynamic_symbols* ours, const char* name);

// Binds the object's PLT slots for `names[i]` to `functions[i]`.
void bind_lazy_slots(const struct dynamic_symbols* object, const char* const names[],
                     void* const functions[], size_t count);
