// The recorder's own memory in a process. A preloaded recorder fills it in for itself. For one that
// was injected (see abi/injected.h) the tracer does, while every thread is stopped.
#pragma once

#include <stdbool.h>

#include "abi/recorder.h"

enum session_state {
  SESSION_FORKED,  // nobody has noticed yet
  SESSION_CONNECTING,
  SESSION_RECORDING,
  SESSION_STOPPED,      // the tracer has put probes in; it still answers questions
  SESSION_UNCONNECTED,  // the region is an ancestor's, or zeros
};

// The kernel zeroes this in a child, however that was forked.
struct process_state {
  enum session_state state;
  __u32 every_call;       // is sent, and not only those of the chosen blocks
  bool is_caching_stack;  // a thread is adding to the stack cache
  bool is_changing_environ;
  __s32 inspecting_threads;                          // see inprocess/checker/blocks.h
  __u64 position_hint __attribute__((aligned(64)));  // every slot of the ring before it is filled
  __u64 tick_ns __attribute__((aligned(64)));        // the tracer's clock, when it was last sent
  __u32 precise_times_left;                          // in that tick
};

struct session {
  struct process_state* process;
  struct recorder_control* control;
  struct recorder_region* region;  // a child maps its own at the same address
  __u64 number;                    // is never 0, and changes with the region or an interval
  __u32 ring_number;               // changes with the region
  __u32 sample_bytes;              // the mean interval between chosen blocks; 0 for none
  __u64 initial_sp;
  __u64 loader_start, loader_bytes;  // the code of ld.so
  __u64 loader_state;                // the address of its struct r_debug
  __u64 unloads;                     // see QUESTION_RULE
  __u32 thread_id_offset;            // one of THREAD_ID_OFFSETS; 0 if none holds
  bool is_confined;
  bool has_no_ticks;  // reading the time stamp counter would fault
  bool children_stay_stopped;
  bool checks_errors;
  struct recorder_address address;
  // A stack's ID is its number modulo STACK_IDS.
  __u64 stacks_sent __attribute__((aligned(64)));
};

// CPython serves objects of up to PYMALLOC_MAX_BYTES from arenas of its own, and passes the rest to
// malloc. Its code for that may be inlined anywhere, but each caller first looks at one of two
// tables of these functions. So the hooks go into the tables, and have the last indexes.
enum {
  PYMALLOC_MAX_BYTES = 512,
  PYMALLOC_TABLES = 2,
  PYMALLOC_FUNCTIONS = 4,
  FIRST_PYMALLOC_HOOK = MAX_ENTRY_POINTS - PYMALLOC_TABLES * PYMALLOC_FUNCTIONS,
};

struct pymalloc_table {
  __u64 context;  // the first argument of each; 0 unless another tool has wrapped them
  __u64 functions[PYMALLOC_FUNCTIONS];
};

// The functions through which a program reaches them.
static const char PYMALLOC_NAMES[PYMALLOC_TABLES][PYMALLOC_FUNCTIONS][17] = {
    {"PyMem_Malloc", "PyMem_Calloc", "PyMem_Realloc", "PyMem_Free"},
    {"PyObject_Malloc", "PyObject_Calloc", "PyObject_Realloc", "PyObject_Free"}};

static const struct probe_site PYMALLOC_SITES[PYMALLOC_FUNCTIONS] = {
    {ROLE_ALLOCATE, 2}, {ROLE_ALLOCATE, 3, 2}, {ROLE_REALLOCATE, 3, 0, 2}, {ROLE_FREE, 0, 0, 2}};

// One function of an allocator.
struct heap_hook {
  __u64 entry;
  __u64 code_bytes;
  __u64 function;  // runs it without passing the hook again
  // For an injected hook on a function that may throw: one that allocates the same and does not.
  // For ROLE_FREE_HEAP: mi_heap_visit_blocks, or 0.
  __u64 substitute;
  __u64 alignment_argument;  // if it is not 0, the substitute is a memalign
  struct probe_site site;
};
