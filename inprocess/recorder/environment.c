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
  return (count_entries(environment) + 3) * sizeof(char*) +
         sizeof PRELOAD "=:" + strlen(this_library()->l_name) +
         strlen(find_variable(environment, PRELOAD) ?: "") + sizeof RECORDER_VARIABLE "=" +
         sizeof session.address;
}

// The program's own array is left as it is: Go reads that one, and starts programs without libc.
void hide_recorder_variables(void) {
  char** entries = map_private(bytes_with_recorder(environ));
  if (!entries) return;
  const char* library = this_library()->l_name;
  const size_t length = strlen(library);
  char* text = (char*)(entries + count_entries(environ) + 1);
  const char* preloads = find_variable(environ, PRELOAD);
  char** next = entries;
  for (char** entry = environ; entry && *entry; ++entry) {
    const bool has_library = preloads && value_if_named(*entry, PRELOAD) == preloads &&
                             strncmp(preloads, library, length) == 0;
    if (has_library && preloads[length] == ':') {
      stpcpy(stpcpy(text, PRELOAD "="), preloads + length + 1);
      *next++ = text;
    } else if (!(has_library && !preloads[length]) && !value_if_named(*entry, RECORDER_VARIABLE)) {
      *next++ = *entry;
    }
  }
  environ = entries;
}

char** add_recorder_variables(char* const* environment, void* room) {
  char** next = room;
  char* preload = (char*)(next + count_entries(environment) + 3);
  const char* others = find_variable(environment, PRELOAD);
  char* end = stpcpy(stpcpy(preload, PRELOAD "="), this_library()->l_name);
  if (others) end = stpcpy(stpcpy(end, ":"), others);
  char* address = end + 1;
  end = mempcpy(stpcpy(address, RECORDER_VARIABLE "="), &session.address, sizeof session.address);
  *end = '\0';

  for (; environment && *environment; ++environment)
    *next++ = others && value_if_named(*environment, PRELOAD) == others ? preload : *environment;
  if (!others) *next++ = preload;
  *next++ = address;
  *next = NULL;
  return room;
}
