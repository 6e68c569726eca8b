#include "inprocess/checker/checked_calls.h"

#include <errno.h>
#include <string.h>

#include "inprocess/allocator_hooks.h"
#include "inprocess/checker/quarantine.h"
#include "inprocess/checker/uninitialised.h"
#include "inprocess/dynamic_symbols.h"
#include "inprocess/hooked_calls.h"
#include "inprocess/next.h"
#include "inprocess/sampled_blocks.h"

// What a function promises beside a size. An allocator's own, such as mallocx, may promise
// anything, so its blocks go unchecked.
enum call_form {
  FORM_UNKNOWN,
  FORM_PLAIN,
  FORM_ZEROED,
  FORM_ALIGNED_BY_FIRST,
  FORM_ALIGNED_BY_SECOND,
  FORM_PAGE_ALIGNED,
  FORM_WHOLE_PAGES,
  FORM_RETURNS_SIZE,
};

static const struct {
  char name[36];
  __u8 form;
} STANDARD_FORMS[] = {{"malloc", FORM_PLAIN},
                      {"realloc", FORM_PLAIN},
                      {"reallocarray", FORM_PLAIN},
                      {"calloc", FORM_ZEROED},
                      {"memalign", FORM_ALIGNED_BY_FIRST},
                      {"aligned_alloc", FORM_ALIGNED_BY_FIRST},
                      {"posix_memalign", FORM_ALIGNED_BY_SECOND},
                      {"valloc", FORM_PAGE_ALIGNED},
                      {"pvalloc", FORM_WHOLE_PAGES},
                      {"xallocx", FORM_RETURNS_SIZE},
                      {"_Znwm", FORM_PLAIN},
                      {"_Znam", FORM_PLAIN},
                      {"_ZnwmRKSt9nothrow_t", FORM_PLAIN},
                      {"_ZnamRKSt9nothrow_t", FORM_PLAIN},
                      {"_ZnwmSt11align_val_t", FORM_ALIGNED_BY_SECOND},
                      {"_ZnamSt11align_val_t", FORM_ALIGNED_BY_SECOND},
                      {"_ZnwmSt11align_val_tRKSt9nothrow_t", FORM_ALIGNED_BY_SECOND},
                      {"_ZnamSt11align_val_tRKSt9nothrow_t", FORM_ALIGNED_BY_SECOND}};

static __u8 forms[MAX_ENTRY_POINTS];
static void* (*next_malloc)(size_t);
static void* (*next_calloc)(size_t, size_t);
static void* (*next_realloc)(void*, size_t);
static void (*next_free)(void*);
// Only then is a pointer that is no block of ours certainly no block at all.
static bool knows_every_block;
static bool knows_families;  // the program has no operator of its own
static bool is_musl;

static _Thread_local bool is_in_allocator;
static _Thread_local struct deletion {
  uintptr_t block;  // disguised
  size_t bytes;
  enum heap_family family;
} deletion;

void start_checked_calls(const struct link_map* allocator, const struct link_map* libc) {
  for (size_t i = 0; i < sizeof STANDARD_FORMS / sizeof *STANDARD_FORMS; ++i) {
    const int index = find_heap_hook(find_function(allocator, STANDARD_FORMS[i].name).function);
    if (index >= 0) forms[index] = STANDARD_FORMS[i].form;
  }
  next_malloc = find_function(allocator, "malloc").function;
  next_calloc = find_function(allocator, "calloc").function;
  next_realloc = find_function(allocator, "realloc").function;
  next_free = find_function(allocator, "free").function;
  knows_every_block = allocator == libc && !overriding_functions[HOOK_malloc];
  is_musl = allocator == libc && !find_function(libc, "__register_atfork").symbol;
  knows_families = true;
  for (int hook = HOOK__Znwm; hook <= HOOK__ZdaPvSt11align_val_tRKSt9nothrow_t; ++hook)
    knows_families = knows_families && !overriding_functions[hook];
}

// calloc leaves fresh pages untouched.
static uintptr_t take_memory(size_t bytes, bool is_zeroed) {
  is_in_allocator = true;
  void* memory = is_zeroed ? next_calloc(1, bytes) : next_malloc(bytes);
  is_in_allocator = false;
  return (uintptr_t)memory;
}

static void give_memory_back(uintptr_t memory) {
  is_in_allocator = true;
  next_free((void*)memory);
  is_in_allocator = false;
}

// Its contents are left to the caller, unless they are zeros.
static uintptr_t new_block(struct checked_call* call, size_t bytes, size_t alignment,
                           bool is_zeroed) {
  const size_t spare = BLOCK_OVERHEAD_BYTES + (alignment > BLOCK_ALIGNMENT ? alignment : 0);
  const uintptr_t memory =
      (bytes | alignment) >> BLOCK_SIZE_BITS ? 0 : take_memory(bytes + spare, is_zeroed);
  const uintptr_t block = memory ? make_block(memory, bytes, alignment, stack_key_of(call)) : 0;
  if (memory && !block) give_memory_back(memory);
  if (!block) errno = ENOMEM;
  return block;
}

static struct call_outcome allocate(struct checked_call* call, size_t bytes) {
  const struct call_outcome passed = {0, call->hook->function};
  const struct probe_site site = call->hook->site;
  const uintptr_t* arguments = call->frame->arguments;
  const enum call_form form = forms[call->index];
  if (form == FORM_UNKNOWN || form == FORM_RETURNS_SIZE) return passed;
  size_t alignment = form == FORM_ALIGNED_BY_FIRST    ? arguments[1]
                     : form == FORM_ALIGNED_BY_SECOND ? arguments[2]
                     : form >= FORM_PAGE_ALIGNED      ? PAGE_BYTES
                                                      : 0;
  if (site.result == RESULT_STORED && (alignment < sizeof(void*) || alignment & (alignment - 1)))
    return (struct call_outcome){EINVAL, 0};
  while (alignment & (alignment - 1)) alignment += alignment & -alignment;
  if (form == FORM_WHOLE_PAGES && !(bytes >> BLOCK_SIZE_BITS))
    bytes = (bytes + PAGE_BYTES - 1) & -(size_t)PAGE_BYTES;

  const uintptr_t block = new_block(call, bytes, alignment, form == FORM_ZEROED);
  if (block && form != FORM_ZEROED) fill_as_uninitialised(block, 0, bytes);
  if (!block && site.transparent) return passed;  // to run the new-handler, and throw
  if (site.result != RESULT_STORED) return (struct call_outcome){block, 0};
  if (block) *(uintptr_t*)arguments[site.pointer_argument] = block;
  return (struct call_outcome){block ? 0 : ENOMEM, 0};
}

// False if the allocator may know the pointer.
static bool report_stray_pointer(struct checked_call* call, uintptr_t pointer) {
  union block_facts facts;
  begin_inspecting_blocks();
  const uintptr_t block = find_block(pointer, &facts);
  if (block || knows_every_block) {
    report_error(
        call, block,
        (struct heap_error){.kind = HEAP_INVALID_FREE, .offset = block ? pointer - block : 0});
  }
  end_inspecting_blocks();
  return block || knows_every_block;
}

// Only one thread gets true for a block, and must then retire it.
static bool claim(struct checked_call* call, uintptr_t block, union block_facts* facts) {
  if (!report_damage(call, block, FOUND_AT_FREE)) return false;
  for (read_facts(block, facts); facts->state == BLOCK_LIVE;) {
    union block_facts claimed = *facts;
    claimed.state = BLOCK_BEING_FREED;
    if (__atomic_compare_exchange_n(&header_of(block)->facts.word, &facts->word, claimed.word,
                                    false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST)) {
      return true;
    }
  }
  report_error(call, block, (struct heap_error){.kind = HEAP_DOUBLE_FREE});
  return false;
}

static void set_state(uintptr_t block, enum block_state state) {
  union block_facts facts = {LOAD(header_of(block)->facts.word)};
  facts.state = state;
  STORE(header_of(block)->facts.word, facts.word);
}

// The C++ library asks for one byte in place of none.
static void check_manner(struct checked_call* call, uintptr_t block, union block_facts facts,
                         struct deletion how) {
  struct heap_error error = {.allocated_by = facts.family, .freed_by = how.family};
  if (facts.family != how.family) {
    error.kind = HEAP_MISMATCHED_FREE;
  } else if (how.bytes != UNSIZED && how.bytes != facts.bytes && how.bytes + facts.bytes != 1) {
    error.kind = HEAP_WRONG_SIZE;
    error.bytes = how.bytes;
  }
  if (error.kind) report_error(call, block, error);
}

static void retire(struct checked_call* call, uintptr_t block, union block_facts facts,
                   struct deletion how) {
  const int error_number = errno;
  if (knows_families) check_manner(call, block, facts, how);
  STORE(header_of(block)->freed, stack_key_of(call));
  fill_as_freed(block, facts.bytes);
  set_state(block, BLOCK_FREED);
  quarantine(call, block, facts.bytes, give_memory_back);
  errno = error_number;
}

// The allocator's own function gets a copy in a block that it knows.
static uintptr_t resize_by_allocator(struct checked_call* call, uintptr_t old, size_t old_bytes) {
  const struct probe_site site = call->hook->site;
  struct call_frame frame = *call->frame;
  const uintptr_t copy = frame.arguments[site.pointer_argument] = take_memory(old_bytes + 1, true);
  if (!copy) return 0;
  memcpy((void*)copy, (const void*)old, old_bytes);
  const uintptr_t* given = frame.arguments;
  const uintptr_t block = ((any_function*)call->hook->function)(given[1], given[2], given[3],
                                                                given[4], given[5], given[6]);
  if (!block && site.result != RESULT_POINTER_OR_FREED) give_memory_back(copy);
  return block;
}

// Copying a large block at each step of its growth would take quadratic time. False if the block is
// not for this way; otherwise `block` is the result.
static bool resize_large(struct checked_call* call, uintptr_t old, union block_facts facts,
                         size_t bytes, uintptr_t* block) {
  enum { LARGE_BYTES = 64 << 10 };
  if (facts.bytes < LARGE_BYTES || bytes < LARGE_BYTES || bytes >> BLOCK_SIZE_BITS ||
      facts.has_distance || facts.is_damaged || facts.family != BY_MALLOC) {
    return false;
  }
  const __u32 old_stack = header_of(old)->allocated;
  const uintptr_t memory = unmake_block(old);
  if (!memory) return false;
  is_in_allocator = true;
  const uintptr_t moved = (uintptr_t)next_realloc((void*)memory, bytes + BLOCK_OVERHEAD_BYTES);
  is_in_allocator = false;
  if (!moved) make_block(memory, facts.bytes, 0, old_stack);
  *block = moved ? make_block(moved, bytes, 0, stack_key_of(call)) : 0;
  if (*block) fill_as_uninitialised(*block, facts.bytes, bytes);
  return true;
}

// Any other moves, so that a write through the old pointer is found.
static uintptr_t resize(struct checked_call* call, uintptr_t old, size_t bytes,
                        struct deletion how) {
  const struct probe_site site = call->hook->site;
  const enum call_form form = forms[call->index];
  union block_facts facts;
  if (site.result == RESULT_RESIZED)
    return form == FORM_RETURNS_SIZE && read_facts(old, &facts) ? facts.bytes : 0;
  if (!claim(call, old, &facts)) return 0;
  const bool only_frees = form == FORM_PLAIN && bytes == 0 && !is_musl;
  uintptr_t block = 0;
  if (form == FORM_PLAIN && resize_large(call, old, facts, bytes, &block)) return block;
  if (form != FORM_PLAIN) {
    block = resize_by_allocator(call, old, facts.bytes);
  } else if (!only_frees && (block = new_block(call, bytes, 0, false))) {
    memcpy((void*)block, (const void*)old, bytes < facts.bytes ? bytes : facts.bytes);
    fill_as_uninitialised(block, facts.bytes, bytes);
  }
  if (block || only_frees || site.result == RESULT_POINTER_OR_FREED) {
    retire(call, old, facts, how);
  } else {
    set_state(old, BLOCK_LIVE);
  }
  return block;
}

struct call_outcome check_heap_call(const struct call_frame* frame, unsigned index,
                                    const struct heap_hook* hook, size_t bytes,
                                    bool is_allocators) {
  const struct call_outcome passed = {0, hook->function};
  const __u8 role = hook->site.role;
  if (is_in_allocator || role > ROLE_FREE) return passed;
  struct checked_call call = {frame, index, hook, 0};
  const uintptr_t old = role == ROLE_ALLOCATE ? 0 : frame->arguments[hook->site.pointer_argument];
  if (!old) return role == ROLE_FREE || is_allocators ? passed : allocate(&call, bytes);

  struct deletion how = {0, UNSIZED, BY_MALLOC};
  if (deletion.block == disguised((void*)old)) how = deletion;
  deletion.block = 0;
  if (!is_block(old))
    return !is_allocators && report_stray_pointer(&call, old) ? (struct call_outcome){0, 0}
                                                              : passed;
  if (role == ROLE_REALLOCATE) return (struct call_outcome){resize(&call, old, bytes, how), 0};
  union block_facts facts;
  if (claim(&call, old, &facts)) retire(&call, old, facts, how);
  return (struct call_outcome){0, 0};
}

void note_new(uintptr_t block, enum heap_family family) {
  if (!is_block(block)) return;
  union block_facts facts = header_of(block)->facts;
  facts.family = family;
  STORE(header_of(block)->facts.word, facts.word);
}

void note_delete(uintptr_t block, enum heap_family family, size_t bytes) {
  if (deletion.block != disguised((void*)block))
    deletion = (struct deletion){disguised((void*)block), bytes, family};
}
