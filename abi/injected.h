// What the tracer (sources/shm/attach/) shares with the code that it injects into a running process
// (inprocess/injected/).
//
// That code is the recorder and a sampler, built without libc. It is mapped from a memfd by system
// calls that the tracer has one thread make, so it takes no lock and needs no file. It is never
// unmapped. Each function of the allocator gets a jump near its entry:
//
//   malloc:  push %r12            trampoline:  undo the push
//            jmp trampoline --->               is the call wanted?  ---> the hook, which calls
//            ...          <---.                the instructions that the jump displaced  <---'
//                              '-------------- jmp back
//
// The first instruction stays, because another tool's uprobe would go there. The jumps come out
// when neither a capture nor the sampler needs them. A pointer in one of CPython's tables (see
// struct pymalloc_table) is listed as a jump too.
#pragma once

#include "abi/recorder_state.h"

#define INJECTED_NAME "alloctrace-hooks"
#define INJECTED_PATH "/memfd:" INJECTED_NAME

enum {
  INJECTED_MAGIC = 0x6b6f6f68,
  MAX_HOOKED_FILES = 16,
  TRAMPOLINE_BYTES = 512,
  TRAMPOLINE_AREA_BYTES = MAX_ENTRY_POINTS * TRAMPOLINE_BYTES,
};

// Beside the values of enum probe_role: libc's functions that can install a seccomp filter, and
// glibc's _dl_find_object, through which unwinders find the rules for the hooks' frames.
enum { ROLE_PRCTL = 253, ROLE_SYSCALL, ROLE_FIND_OBJECT };

// At the ELF file's entry point. Each is an offset from there.
struct injected_layout {
  __s32 header;  // every release has this first
  __s32 state;
  __s32 process_page;  // a struct process_state
  __s32 samples_start, samples_end;
  __s32 code_end, data_end;
  __s32 thunk, hook_return;
  __s32 allocate_check, free_check, checks_end;  // code that is copied into trampolines
  __s32 pymalloc_hooks;                          // one every PYMALLOC_HOOK_BYTES
};

enum { PYMALLOC_HOOK_BYTES = 128 };

struct injected_jump {
  __u64 address;
  __u8 bytes;
  char jump[11], original[12];
};

// Every release reads this of every other, and can take its jumps out. It must never change.
struct injected_header {
  __u32 magic;
  __u32 sampler_bytes;   // the sampler's mean interval; 0 while it is off
  __u32 sampler_starts;  // how often it has been turned on
  __u32 jump_count;      // so many of `jumps` may be in
  __u64 build;           // a hash of the ELF file
  __u64 spare_code;      // where the tracer keeps its code for system calls
  // The addresses of the recorder's state, its stop flag and its tracer's heartbeat. It is in use
  // if the first is not 0, the second is, and the third is recent. They are 0 before its first use.
  __u64 recorder_state, recorder_stop, recorder_heartbeat;
  __u64 hooked_files[MAX_HOOKED_FILES];  // inode numbers
  struct injected_jump jumps[MAX_ENTRY_POINTS];
};

struct injected_state {
  struct session session;
  __u64 hook_count;  // an entry is never changed, since a thread may be on its way through it
  __u64 areas[MAX_HOOKED_FILES];  // of trampolines; a hook's is at its own index in one of them
  struct heap_hook hooks[MAX_ENTRY_POINTS];
  // It has functions to call, and a forked child can write the region's copy.
  struct python_layout python;
};

// The ring and the clock of one injected recorder. It shares neither with another process.
struct injected_region {
  struct recorder_control control;
  struct recorder_region region;
};

// Each trampoline ends with an .eh_frame_hdr of its own.
enum { TRAMPOLINE_UNWIND_OFFSET = 352 };

static_assert(sizeof(struct injected_header) == 8376, "every release must agree on it");
