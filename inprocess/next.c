#include "inprocess/next.h"

#include <string.h>

#include "inprocess/allocator_hooks.h"
#include "inprocess/dynamic_symbols.h"
#include "inprocess/recorder/recorder.h"

#define HOOK_NAME(name) #name,
static const char* const hook_names[HOOK_COUNT] = {HOOKS(HOOK_NAME)};

_Atomic(void*) next_functions[HOOK_COUNT];
_Atomic(void*) overriding_functions[HOOK_COUNT];
_Atomic enum hook_mode known_hook_mode;

struct definition {
  const struct link_map* object;
  void* function;
};

// For each hook, the first definition of its name from `object` up to `end`.
static void find_first_definitions(const struct link_map* object, const struct link_map* end,
                                   struct definition found[HOOK_COUNT]) {
  for (int i = 0; i < HOOK_COUNT; ++i) found[i] = (struct definition){NULL, NULL};
  for (; object != end; object = object->l_next) {
    const struct dynamic_symbols symbols = read_dynamic_symbols(object);
    if (is_glibc_loader(&symbols)) continue;
    for (int i = 0; i < HOOK_COUNT; ++i) {
      if (found[i].function) continue;
      void* function = find_definition(&symbols, hook_names[i]);
      if (function) found[i] = (struct definition){object, function};
    }
  }
}

static bool is_sanitizer_runtime(const struct link_map* object) {
  if (!object) return false;
  const struct dynamic_symbols symbols = read_dynamic_symbols(object);
  return find_definition(&symbols, "__sanitizer_set_report_path") != NULL;
}

// An object that has seen a weak reference resolve to our hook may call it later through a PLT slot
// that is still unbound. Such slots are bound first, or the call would go to address 0.
static void withdraw_hooks_without_next(const struct link_map* library,
                                        const struct definition later[HOOK_COUNT]) {
  const struct dynamic_symbols ours = read_dynamic_symbols(library);
  const char* names[HOOK_COUNT];
  void* functions[HOOK_COUNT];
  size_t count = 0;
  for (int i = 0; i < HOOK_COUNT; ++i) {
    void* hook = next_functions[i] ? NULL : find_definition(&ours, hook_names[i]);
    if (!hook) continue;
    names[count] = hook_names[i];
    functions[count++] = hook;
  }
  for (const struct link_map* object = first_object(); object; object = object->l_next) {
    const struct dynamic_symbols symbols = read_dynamic_symbols(object);
    bind_lazy_slots(&symbols, names, functions, count);
  }
  for (int i = 0; i < HOOK_COUNT; ++i) {
    if (!later[i].function) withdraw_symbol(&ours, hook_names[i]);
  }
}

// The list of objects cannot change under this. dlopen and pthread_create both allocate before they
// do anything else, and a constructor that dlopen runs has the loader's lock.
enum hook_mode resolve_hooks(void) {
  const struct link_map* library = this_library();
  struct definition earlier[HOOK_COUNT], later[HOOK_COUNT];
  find_first_definitions(first_object(), library, earlier);
  find_first_definitions(library ? library->l_next : NULL, NULL, later);
  for (int i = 0; i < HOOK_COUNT; ++i) {
    overriding_functions[i] = earlier[i].function;
    // Nothing comes later when this library was opened with dlopen.
    next_functions[i] = later[i].function ?: earlier[i].function;
  }
  if (library) withdraw_hooks_without_next(library, later);

  enum hook_mode mode = HOOKS_SAMPLE;
  if (earlier[HOOK__Znwm].function || earlier[HOOK__ZdlPv].function) mode = HOOKS_SAMPLE_C_ONLY;
  if (is_sanitizer_runtime(earlier[HOOK_malloc].object ?: later[HOOK_malloc].object)) {
    mode = HOOKS_FORWARD;
  } else if (is_recorder_wanted()) {
    mode = HOOKS_RECORD;
  }
  known_hook_mode = mode;
  if (mode == HOOKS_RECORD) start_recorder();
  if (mode < HOOKS_FORWARD && library && !earlier[HOOK_malloc].function)
    hook_allocator_for_sampler();
  return mode;
}

enum hook find_hook(const char* name) {
  int hook = 0;
  while (hook < HOOK_COUNT && strcmp(hook_names[hook], name) != 0) ++hook;
  return hook;
}

bool is_behind_allocator(void) {
  const struct dynamic_symbols program = read_dynamic_symbols(first_object());
  return overriding_functions[HOOK_malloc] && !find_definition(&program, "malloc");
}
