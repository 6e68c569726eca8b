// The runtime ends the program unless it is the first library in the loader's list, because another
// could take calls away from it. This one takes none. The check skips an entry that has no name,
// so ours has none while the runtime starts.
//
// The runtime asks for its default options just before the check, which is the only chance to run
// that early. Turning the check off by an option would fail whenever the program has default
// options of its own, and setting ASAN_OPTIONS would change what scripts do. Here it is enough that
// the program leaves one of the three functions undefined.
#include "inprocess/sanitizers.h"

#include "inprocess/dynamic_symbols.h"
#include "inprocess/next.h"

static char* hidden_name;

static const char* default_options(enum hook hook) {
  struct link_map* library = this_library();
  if (hook_mode() == HOOKS_FORWARD && library && !hidden_name) {
    hidden_name = library->l_name;
    library->l_name = "";
  }
  const char* (*next)(void) = next_function(hook);
  return next ? next() : "";
}

EXPORTED const char* __asan_default_options(void) {
  return default_options(HOOK___asan_default_options);
}

EXPORTED const char* __lsan_default_options(void) {
  return default_options(HOOK___lsan_default_options);
}

EXPORTED const char* __ubsan_default_options(void) {
  return default_options(HOOK___ubsan_default_options);
}

void restore_library_name(void) {
  if (hidden_name) this_library()->l_name = hidden_name;
}
