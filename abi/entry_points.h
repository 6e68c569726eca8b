// The functions of every known allocator that hand out or take back a block. Probes, the recorder
// and the sampler all go by this table.
//
// It follows the headers of glibc, musl, jemalloc 5.3, gperftools 2.17 and mimalloc 1 to 3.
// tests/engine/entry_points_test.cc holds it against what the installed libraries export.
#pragma once

#include "abi/control.h"

// The allocator that a function's name points to.
enum allocator_family {
  FAMILY_ANY,       // several define it
  FAMILY_OPERATOR,  // C++'s; it is an allocator's only if it does not go through malloc
  FAMILY_JEMALLOC,
  FAMILY_TCMALLOC,
  FAMILY_MIMALLOC,
  FAMILY_MIMALLOC_OVERRIDE,  // it is an entry point only in a file whose malloc is mimalloc's
};

struct entry_point {
  char name[39];
  __u8 family;
  struct probe_site site;
};

// clang-format off
// The numbers say which argument is which.
#define ALLOCATES(size, count) {ROLE_ALLOCATE, size, count}
#define REALLOCATES(pointer, size, count) {ROLE_REALLOCATE, size, count, pointer}
#define REALLOCATES_OR_FREES(pointer, size) {ROLE_REALLOCATE, size, 0, pointer, RESULT_POINTER_OR_FREED}
#define STORES {ROLE_ALLOCATE, 3, 0, 1, RESULT_STORED}
#define RESIZES {ROLE_REALLOCATE, 2, 0, 1, RESULT_RESIZED}
#define DUPLICATES {ROLE_ALLOCATE, 0, 0, 0, RESULT_STRING}
#define FREES {ROLE_FREE, 0, 0, 1}
#define NEWS(size, count) {ROLE_ALLOCATE, size, count, 0, RESULT_POINTER, 0, 1}
#define RENEWS(size, count) {ROLE_REALLOCATE, size, count, 1, RESULT_POINTER, 0, 1}

#define STANDARD_FUNCTIONS(prefix, family) \
  {prefix "malloc", family, ALLOCATES(1, 0)}, \
  {prefix "calloc", family, ALLOCATES(2, 1)}, \
  {prefix "realloc", family, REALLOCATES(1, 2, 0)}, \
  {prefix "reallocarray", family, REALLOCATES(1, 3, 2)}, \
  {prefix "free", family, FREES}, \
  {prefix "cfree", family, FREES}, \
  {prefix "free_sized", family, FREES}, \
  {prefix "free_aligned_sized", family, FREES}, \
  {prefix "posix_memalign", family, STORES}, \
  {prefix "aligned_alloc", family, ALLOCATES(2, 0)}, \
  {prefix "memalign", family, ALLOCATES(2, 0)}, \
  {prefix "valloc", family, ALLOCATES(1, 0)}, \
  {prefix "pvalloc", family, ALLOCATES(1, 0)}

#define JEMALLOC_FUNCTIONS(prefix) \
  {prefix "mallocx", FAMILY_JEMALLOC, ALLOCATES(1, 0)}, \
  {prefix "rallocx", FAMILY_JEMALLOC, REALLOCATES(1, 2, 0)}, \
  {prefix "xallocx", FAMILY_JEMALLOC, RESIZES}, \
  {prefix "dallocx", FAMILY_JEMALLOC, FREES}, \
  {prefix "sdallocx", FAMILY_JEMALLOC, FREES}

#define TCMALLOC_OPERATORS(shape) \
  {"tc_new" shape, FAMILY_TCMALLOC, NEWS(1, 0)}, \
  {"tc_new" shape "_nothrow", FAMILY_TCMALLOC, NEWS(1, 0)}, \
  {"tc_new" shape "_aligned", FAMILY_TCMALLOC, NEWS(1, 0)}, \
  {"tc_new" shape "_aligned_nothrow", FAMILY_TCMALLOC, NEWS(1, 0)}, \
  {"tc_delete" shape, FAMILY_TCMALLOC, FREES}, \
  {"tc_delete" shape "_nothrow", FAMILY_TCMALLOC, FREES}, \
  {"tc_delete" shape "_aligned", FAMILY_TCMALLOC, FREES}, \
  {"tc_delete" shape "_aligned_nothrow", FAMILY_TCMALLOC, FREES}, \
  {"tc_delete" shape "_sized", FAMILY_TCMALLOC, FREES}, \
  {"tc_delete" shape "_sized_aligned", FAMILY_TCMALLOC, FREES}

#define MIMALLOC_ALIGNED(name, site) \
  {name "_aligned", FAMILY_MIMALLOC, site}, {name "_aligned_at", FAMILY_MIMALLOC, site}

// With `heap` at 1, they take a heap as their first argument.
#define MIMALLOC_FUNCTIONS(prefix, heap) \
  {prefix "malloc_small", FAMILY_MIMALLOC, ALLOCATES((heap) + 1, 0)}, \
  {prefix "mallocn", FAMILY_MIMALLOC, ALLOCATES((heap) + 2, (heap) + 1)}, \
  {prefix "zalloc", FAMILY_MIMALLOC, ALLOCATES((heap) + 1, 0)}, \
  {prefix "zalloc_small", FAMILY_MIMALLOC, ALLOCATES((heap) + 1, 0)}, \
  {prefix "reallocn", FAMILY_MIMALLOC, REALLOCATES((heap) + 1, (heap) + 3, (heap) + 2)}, \
  {prefix "reallocf", FAMILY_MIMALLOC, REALLOCATES_OR_FREES((heap) + 1, (heap) + 2)}, \
  {prefix "rezalloc", FAMILY_MIMALLOC, REALLOCATES((heap) + 1, (heap) + 2, 0)}, \
  {prefix "recalloc", FAMILY_MIMALLOC, REALLOCATES((heap) + 1, (heap) + 3, (heap) + 2)}, \
  {prefix "strdup", FAMILY_MIMALLOC, DUPLICATES}, \
  {prefix "strndup", FAMILY_MIMALLOC, DUPLICATES}, \
  MIMALLOC_ALIGNED(prefix "malloc", ALLOCATES((heap) + 1, 0)), \
  MIMALLOC_ALIGNED(prefix "zalloc", ALLOCATES((heap) + 1, 0)), \
  MIMALLOC_ALIGNED(prefix "calloc", ALLOCATES((heap) + 2, (heap) + 1)), \
  MIMALLOC_ALIGNED(prefix "realloc", REALLOCATES((heap) + 1, (heap) + 2, 0)), \
  MIMALLOC_ALIGNED(prefix "rezalloc", REALLOCATES((heap) + 1, (heap) + 2, 0)), \
  MIMALLOC_ALIGNED(prefix "recalloc", REALLOCATES((heap) + 1, (heap) + 3, (heap) + 2))

#define MIMALLOC_HEAP_FUNCTIONS(prefix) \
  MIMALLOC_FUNCTIONS(prefix, 1), \
  {prefix "malloc", FAMILY_MIMALLOC, ALLOCATES(2, 0)}, \
  {prefix "calloc", FAMILY_MIMALLOC, ALLOCATES(3, 2)}, \
  {prefix "realloc", FAMILY_MIMALLOC, REALLOCATES(2, 3, 0)}, \
  {prefix "alloc_new", FAMILY_MIMALLOC, NEWS(2, 0)}, \
  {prefix "alloc_new_n", FAMILY_MIMALLOC, NEWS(3, 2)}

#define CXX_OPERATORS(form) \
  {"_Znwm" form, FAMILY_OPERATOR, NEWS(1, 0)}, {"_Znam" form, FAMILY_OPERATOR, NEWS(1, 0)}, \
  {"_ZdlPv" form, FAMILY_OPERATOR, FREES}, {"_ZdaPv" form, FAMILY_OPERATOR, FREES}, \
  {"_ZdlPvm" form, FAMILY_OPERATOR, FREES}, {"_ZdaPvm" form, FAMILY_OPERATOR, FREES}

static const struct entry_point ENTRY_POINTS[] = {
  STANDARD_FUNCTIONS("", FAMILY_ANY),
  STANDARD_FUNCTIONS("__libc_", FAMILY_ANY),
  {"__posix_memalign", FAMILY_ANY, STORES},

  CXX_OPERATORS(""),
  CXX_OPERATORS("RKSt9nothrow_t"),
  CXX_OPERATORS("St11align_val_t"),
  CXX_OPERATORS("St11align_val_tRKSt9nothrow_t"),

  JEMALLOC_FUNCTIONS(""),
  JEMALLOC_FUNCTIONS("je_"),
  JEMALLOC_FUNCTIONS("_rjem_"),
  STANDARD_FUNCTIONS("je_", FAMILY_JEMALLOC),
  STANDARD_FUNCTIONS("_rjem_", FAMILY_JEMALLOC),

  STANDARD_FUNCTIONS("tc_", FAMILY_TCMALLOC),
  {"tc_malloc_skip_new_handler", FAMILY_TCMALLOC, ALLOCATES(1, 0)},
  TCMALLOC_OPERATORS(""),
  TCMALLOC_OPERATORS("array"),

  STANDARD_FUNCTIONS("mi_", FAMILY_MIMALLOC),
  MIMALLOC_FUNCTIONS("mi_", 0),
  MIMALLOC_HEAP_FUNCTIONS("mi_heap_"),
  MIMALLOC_HEAP_FUNCTIONS("mi_theap_"),
  {"mi_heap_destroy", FAMILY_MIMALLOC, {ROLE_FREE_HEAP, 0, 0, 1}},
  {"mi_expand", FAMILY_MIMALLOC, RESIZES},
  {"mi__expand", FAMILY_MIMALLOC, RESIZES},
  {"mi_mbsdup", FAMILY_MIMALLOC, DUPLICATES},
  {"mi_aligned_recalloc", FAMILY_MIMALLOC, REALLOCATES(1, 3, 2)},
  {"mi_aligned_offset_recalloc", FAMILY_MIMALLOC, REALLOCATES(1, 3, 2)},
  {"mi_umalloc", FAMILY_MIMALLOC, ALLOCATES(1, 0)},
  {"mi_umalloc_small", FAMILY_MIMALLOC, ALLOCATES(1, 0)},
  {"mi_umalloc_aligned", FAMILY_MIMALLOC, ALLOCATES(1, 0)},
  {"mi_uzalloc_small", FAMILY_MIMALLOC, ALLOCATES(1, 0)},
  {"mi_uzalloc_aligned", FAMILY_MIMALLOC, ALLOCATES(1, 0)},
  {"mi_ucalloc", FAMILY_MIMALLOC, ALLOCATES(2, 1)},
  {"mi_urealloc", FAMILY_MIMALLOC, REALLOCATES(1, 2, 0)},
  {"mi_ufree", FAMILY_MIMALLOC, FREES},
  {"mi_free_small", FAMILY_MIMALLOC, FREES},
  {"mi_free_size", FAMILY_MIMALLOC, FREES},
  {"mi_free_aligned", FAMILY_MIMALLOC, FREES},
  {"mi_free_size_aligned", FAMILY_MIMALLOC, FREES},
  {"mi_new", FAMILY_MIMALLOC, NEWS(1, 0)},
  {"mi_new_nothrow", FAMILY_MIMALLOC, NEWS(1, 0)},
  {"mi_new_aligned", FAMILY_MIMALLOC, NEWS(1, 0)},
  {"mi_new_aligned_nothrow", FAMILY_MIMALLOC, NEWS(1, 0)},
  {"mi_new_n", FAMILY_MIMALLOC, NEWS(2, 1)},
  {"mi_new_realloc", FAMILY_MIMALLOC, RENEWS(2, 0)},
  {"mi_new_reallocn", FAMILY_MIMALLOC, RENEWS(3, 2)},
  {"strdup", FAMILY_MIMALLOC_OVERRIDE, DUPLICATES},
  {"strndup", FAMILY_MIMALLOC_OVERRIDE, DUPLICATES},
  {"reallocf", FAMILY_MIMALLOC_OVERRIDE, REALLOCATES_OR_FREES(1, 2)},
  {"vfree", FAMILY_MIMALLOC_OVERRIDE, FREES},
  {"_aligned_malloc", FAMILY_MIMALLOC_OVERRIDE, ALLOCATES(2, 0)},
};
// clang-format on

enum { ENTRY_POINT_COUNT = sizeof ENTRY_POINTS / sizeof ENTRY_POINTS[0] };

#undef ALLOCATES
#undef REALLOCATES
#undef REALLOCATES_OR_FREES
#undef STORES
#undef RESIZES
#undef DUPLICATES
#undef FREES
#undef NEWS
#undef RENEWS
