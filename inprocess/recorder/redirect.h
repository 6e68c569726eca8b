// Sending a library function's callers to a hook, without exporting the function's name.
//
// The function's own entry in the dynamic symbol table is changed, so that every later lookup finds
// the hook: lazy binding, a plugin that is opened with RTLD_DEEPBIND, and dlsym on the library's
// handle. Slots that are bound already are rewritten. A library's direct calls to itself stay.
#pragma once

#include <link.h>
#include <stdbool.h>
#include <stddef.h>

struct redirection {
  const struct link_map* definer;
  ElfW(Sym) * symbol;
  void* function;
  void* hook;
  bool
      stays_inward;  // a spared definer's own calls go to `function`, whoever else defines the name
};

// The process must have one thread. This library's own slots are left as they are. Those of
// `spared`, which may be null, go on leading to the functions themselves.
__attribute__((visibility("hidden"))) void redirect(const struct redirection* list, size_t count,
                                                    const struct link_map* spared);
