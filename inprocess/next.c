#include "inprocess/next.h"

#include <dlfcn.h>
#include <errno.h>
#include <gnu/libc-version.h>
#include <link.h>
#include <string.h>

#include "inprocess/sampling.h"
#include "inprocess/settings.h"

// musl lacks these, and its loader would end any program that inherited our LD_PRELOAD.
#pragma weak dladdr1
#pragma weak dlvsym
#pragma weak gnu_get_libc_version
#pragma weak _dl_find_object  // from glibc 2.35
int __register_atfork(void (*)(void), void (*)(void), void (*)(void), void*) __attribute__((weak));

enum { FIRST_OPTIONAL = NEXT_free_sized, EARLY_WORDS = 4096 };

#define NEXT_NAME(name) #name,
static const char* const names[NEXT_COUNT] = {LIBC_FUNCTIONS(NEXT_NAME)
                                                  OPTIONAL_FUNCTIONS(NEXT_NAME)};

_Atomic(void*) next_functions[NEXT_COUNT];
_Atomic bool operators_are_replaced;

static _Atomic bool has_libc_functions, has_optional_functions;
static _Thread_local bool is_searching;

// Each block follows a word that holds its size.
static struct early_word { _Alignas(max_align_t) size_t bytes; } early_words[EARLY_WORDS];
static _Atomic size_t early_words_used;

void* early_block(size_t bytes) {
  const size_t words = bytes / sizeof *early_words + 2;
  const size_t first = words <= EARLY_WORDS ? atomic_fetch_add(&early_words_used, words) : 0;
  if (first + words > EARLY_WORDS) {
    errno = ENOMEM;
    return NULL;
  }
  early_words[first].bytes = bytes;
  flag_block(&early_words[first + 1]);
  return &early_words[first + 1];
}

bool is_early_block(const void* block) {
  return (uintptr_t)block - (uintptr_t)early_words < sizeof early_words;
}

size_t early_block_bytes(const void* block) { return ((const struct early_word*)block)[-1].bytes; }

// The file whose definition the program uses, unless that is ours.
static const struct link_map* overrider_of(const char* name) {
  if (!dladdr1) return NULL;
  Dl_info ours, found;
  const ElfW(Sym)* symbol = NULL;
  struct link_map* file = NULL;
  const void* function = dlsym(RTLD_DEFAULT, name);
  if (!dladdr(names, &ours) || !dladdr1(function, &found, (void**)&symbol, RTLD_DL_SYMENT) ||
      found.dli_fbase == ours.dli_fbase || !symbol ||
      symbol->st_shndx == SHN_UNDEF) {  // a stub, in a program that takes the function's address
    return NULL;
  }
  dladdr1(function, &found, (void**)&file, RTLD_DL_LINKMAP);
  return file;
}

static bool is_in_glibc(const void* function) {
  Dl_info glibc, found;
  return gnu_get_libc_version && dladdr(gnu_get_libc_version(), &glibc) &&
         dladdr(function, &found) && found.dli_fbase == glibc.dli_fbase;
}

// libc_malloc_debug.so has no default versions, so dlsym would pass over it and its checks.
static void* next_definition(int index) {
  void* function = dlsym(RTLD_NEXT, names[index]);
  if (index >= FIRST_OPTIONAL || !is_in_glibc(function)) return function;
  const char* version = index == NEXT_aligned_alloc ? "GLIBC_2.16" : "GLIBC_2.2.5";  // of x86-64
  return dlvsym(RTLD_NEXT, names[index], version);
}

// Nothing is published until all are found, so that no block of the search's is left half served.
// Threads that race here find the same.
static void search(int first, int end) {
  void* found[NEXT_COUNT];
  for (int i = first; i < end; ++i) found[i] = next_definition(i);
  for (int i = first; i < end; ++i) next_functions[i] = found[i];
}

// The first malloc may come from anywhere in libc, where a failing dlsym would not be safe, so the
// functions that may be missing are sought apart.
void* find_next(enum next_index index) {
  const bool is_optional = (int)index >= FIRST_OPTIONAL;
  if (is_searching || (is_optional ? has_optional_functions : has_libc_functions)) {
    return next_functions[index];
  }
  const int saved = errno;
  is_searching = true;
  if (!has_libc_functions) {
    search(0, FIRST_OPTIONAL);
    has_libc_functions = true;
  }
  if (is_optional) {
    operators_are_replaced = overrider_of("_Znwm") || overrider_of("_ZdlPv");
    search(FIRST_OPTIONAL, NEXT_COUNT);
    (void)!dlsym(RTLD_NEXT, "malloc");  // a success leaves dlerror() with nothing to tell
    has_optional_functions = true;
  }
  is_searching = false;
  errno = saved;
  return next_functions[index];
}

// The handle is kept, so that the function stays loaded.
static void* find_in(const char* file, const char* name) {
  void* handle = file ? dlopen(file, RTLD_LAZY | RTLD_NOLOAD) : NULL;
  void* function = handle ? dlsym(handle, name) : NULL;
  Dl_info ours, found;
  return function && dladdr(names, &ours) && dladdr(function, &found) &&
                 found.dli_fbase != ours.dli_fbase
             ? function
             : NULL;
}

void* find_private_operator(enum next_index index, const void* caller) {
  static _Atomic(void*) known[NEXT_COUNT];
  void* function = known[index];
  if (function || is_searching) return function;
  Dl_info plugin = {0};
  dladdr(caller, &plugin);
  const char* const files[] = {"libstdc++.so.6", "libc++.so.1", plugin.dli_fname};
  for (size_t i = 0; i < sizeof files / sizeof *files && !function; ++i) {
    function = find_in(files[i], names[index]);
  }
  known[index] = function;
  return function;
}

static int note_jemalloc(struct dl_phdr_info* file, size_t bytes, void* name) {
  (void)bytes;
  *(const char**)name = file->dlpi_name;
  return strstr(file->dlpi_name, "libjemalloc.so") != NULL;
}

// Some libraries call sdallocx for blocks of any malloc, whenever it is defined, so the answer is
// the caller's own. The other two come only from jemalloc's users, even by a jump that hides them.
void* find_private_jemalloc(enum next_index index, const void* caller) {
  enum { REMEMBERED = 8 };
  static _Thread_local struct {
    uintptr_t key;
    void* function;
  } answers[REMEMBERED];
  static _Thread_local unsigned asked;

  struct dl_find_object file;
  const bool by_file = _dl_find_object && _dl_find_object((void*)caller, &file) == 0;
  const uintptr_t key = (uintptr_t)(by_file ? file.dlfo_map_start : caller) * NEXT_COUNT + index;
  for (int i = 0; i < REMEMBERED; ++i) {
    if (answers[i].key == key) return answers[i].function;
  }
  if (is_searching) return NULL;
  const int saved = errno;
  // By the names under which they are loaded, or dlopen would go to the file system.
  Dl_info unused;
  struct link_map* plugin = NULL;
  if (dladdr1) dladdr1(caller, &unused, (void**)&plugin, RTLD_DL_LINKMAP);
  void* function = plugin && plugin->l_name[0] ? find_in(plugin->l_name, names[index]) : NULL;
  const char* library = NULL;
  if (!function && index != NEXT_sdallocx && dl_iterate_phdr(note_jemalloc, &library)) {
    function = find_in(library, names[index]);
  }
  (void)!dlsym(RTLD_NEXT, "malloc");
  errno = saved;
  const unsigned slot = asked++ % REMEMBERED;
  answers[slot].key = key;
  return answers[slot].function = function;
}

// dlsym takes the loader's lock and resets dlerror(), so the program must not meet it later on.
__attribute__((constructor)) static void start(void) {
  find_next(NEXT__Znwm);
  sample_interval();
  restart_sampling();
  // Or children would all choose alike.
  if (__register_atfork) __register_atfork(count_fork, NULL, restart_sampling, NULL);

  // The agent sees for itself when the program is the one that has its own malloc.
  const struct link_map* overrider = overrider_of("malloc");
  if (overrider && overrider->l_name[0] != '\0') {
    complain("it is loaded after the allocator, and sees none of its calls; put it first");
  }
}
