#include "inprocess/recorder/environment.h"

#include <string.h>
#include <unistd.h>

#include "inprocess/dynamic_symbols.h"
#include "inprocess/recorder/session.h"

#define PRELOAD "LD_PRELOAD"

// glibc's loader leaves here the address of argc, which argv and the environment follow.
extern void* __libc_stack_end __attribute__((weak));

char** initial_environment(void) {
  if (environ || !&__libc_stack_end) return environ;
  const uintptr_t* argc = __libc_stack_end;
  return (char**)(argc + *argc + 2);
}

static const char* value_if_named(const char* entry, const char* name) {
  const size_t length = strlen(name);
  return strncmp(entry, name, length) == 0 && entry[length] == '=' ? entry + length + 1 : NULL;
}

// The last one counts, as it does for the loader.
const char* find_variable(char* const* environment, const char* name) {
  const char* value = NULL;
  for (; environment && *environment; ++environment)
    value = value_if_named(*environment, name) ?: value;
  return value;
}

static size_t count_entries(char* const* environment) {
  size_t count = 0;
  while (environment && environment[count]) ++count;
  return count;
}

size_t bytes_with_recorder(char* const* environment) {
  const size_t preload_bytes =
      sizeof PRELOAD "=:" + strlen(find_variable(environment, PRELOAD) ?: "");
  return (count_entries(environment) + 3) * sizeof(char*) + 2 * preload_bytes +
         strlen(this_library()->l_name) + sizeof RECORDER_VARIABLE "=" + sizeof session.address;
}

char** add_recorder_variables(char* const* environment, void* room) {
  char** next = room;
  char* preload = (char*)(next + count_entries(environment) + 3);
  const char* others = find_variable(environment, PRELOAD);
  char* end = stpcpy(stpcpy(preload, PRELOAD "="), this_library()->l_name);
  if (others) end = stpcpy(stpcpy(end, ":"), others);
  char* address = end + 1;
  end = mempcpy(stpcpy(address, RECORDER_VARIABLE "="), &session.address, sizeof session.address);
  stpcpy(end, others ? others - strlen(PRELOAD "=") : "");

  for (; environment && *environment; ++environment)
    *next++ = others && value_if_named(*environment, PRELOAD) == others ? address : *environment;
  if (!others) *next++ = address;
  *next++ = preload;
  *next = NULL;
  return room;
}

// Returns the place of the null that ends the copy, which may be made in place. Each entry that is
// kept stays in its own string, as code that sets a process's title expects.
static char** copy_without_recorder(char** from, char** to) {
  const char* library = this_library()->l_name;
  for (; *from; ++from) {
    const char* preloads = value_if_named(*from, PRELOAD);
    const char* address = value_if_named(*from, RECORDER_VARIABLE);
    if (address && strlen(address) > sizeof session.address) {
      *to++ = (char*)address + sizeof session.address;
    } else if (!address && !(preloads && strncmp(preloads, library, strlen(library)) == 0)) {
      *to++ = *from;
    }
  }
  *to = NULL;
  return to;
}

// The array on the stack is left as it is: Go reads that one, and starts programs without libc.
// Some programs look for the auxiliary vector behind the array that main() gets.
void hide_recorder_variables(void) {
  enum { AUXILIARY_WORDS = 128, MAX_ARGUMENT_BYTES = 64 << 20 };
  const size_t count = count_entries(environ);
  char** entries = map_private((count + 1 + AUXILIARY_WORDS) * sizeof(char*));
  if (!entries || !environ) return;
  char** behind = copy_without_recorder(environ, entries) + 1;
  const bool is_on_stack = (uintptr_t)environ - session.initial_sp < MAX_ARGUMENT_BYTES;
  for (size_t i = 0; is_on_stack && i + 2 < AUXILIARY_WORDS && environ[count + 1 + i]; i += 2)
    memcpy(&behind[i], &environ[count + 1 + i], 2 * sizeof(char*));
  environ = entries;
}

// Another thread may still read a lent array after it is taken back, so its memory stays mapped.
static struct {
  unsigned calls;
  char** own;  // the program's
  const char* own_preloads;
  char** array;
  size_t bytes;
} lent;

static void lock_environ(void) {
  while (__atomic_exchange_n(&session.process->is_changing_environ, true, __ATOMIC_ACQUIRE))
    pause_in_spin();
}

static void unlock_environ(void) { STORE(session.process->is_changing_environ, false); }

bool lend_recorder_variables(void) {
  lock_environ();
  bool has_variables = find_variable(environ, RECORDER_VARIABLE) != NULL;
  if (!has_variables) {
    const size_t bytes = bytes_with_recorder(environ);
    if (bytes > lent.bytes) {
      lent.array = map_private(2 * bytes);
      lent.bytes = lent.array ? 2 * bytes : 0;
    }
    has_variables = lent.array != NULL;
    lent.own = environ;
    lent.own_preloads = find_variable(environ, PRELOAD);
    if (has_variables) STORE(environ, add_recorder_variables(environ, lent.array));
  }
  lent.calls += has_variables;
  unlock_environ();
  return has_variables;
}

// The program may own its array, and free it later. What it has changed meanwhile is kept.
void take_back_recorder_variables(void) {
  lock_environ();
  const char* address = --lent.calls == 0 ? find_variable(environ, RECORDER_VARIABLE) : NULL;
  if (address && lent.array && memcmp(address, &session.address, sizeof session.address) == 0) {
    const char* own_preloads = lent.own_preloads;
    char** const target = environ == lent.array ? lent.own : environ;
    if (target) copy_without_recorder(environ, target);
    for (char** entry = target; own_preloads && entry && *entry; ++entry) {
      const char* preloads = value_if_named(*entry, PRELOAD);
      if (preloads && strcmp(preloads, own_preloads) == 0)
        *entry = (char*)own_preloads - strlen(PRELOAD "=");
    }
    STORE(environ, target);
  }
  unlock_environ();
}
