// From an address in the current process to its unwind rule.
//
// Tables belong to files, and the kernel says which file an address lies in. So there is no list
// of mappings here that a dlclose, a fork or an exec could make stale.
#pragma once

#include "bpf/programs/text_copies.h"

enum { RULE_CACHE_BITS = 16 };

#define RULE_MIXER 0x9e3779b97f4a7c15

enum lookup {
  LOOKUP_FOUND,
  LOOKUP_NOT_CODE,
  LOOKUP_LATER,  // the table is not loaded, or another thread is changing the address space
};

struct {
  __uint(type, BPF_MAP_TYPE_HASH);
  __uint(map_flags, BPF_F_NO_PREALLOC);
  __uint(max_entries, 16384);
  __type(key, struct file_key);
  __type(value, struct unwind_table);
} tables SEC(".maps");

struct {
  __uint(type, BPF_MAP_TYPE_HASH);
  __uint(map_flags, BPF_F_NO_PREALLOC);
  __uint(max_entries, 65536);
  __type(key, struct unwind_chunk_key);
  __type(value, struct unwind_chunk);
} chunks SEC(".maps");

// Shared by all CPUs without a lock: `check` mixes the key with the rule, so an entry that two
// writers have torn matches no key.
struct cached_rule {
  __u64 check;
  __u64 rule;
};

struct {
  __uint(type, BPF_MAP_TYPE_ARRAY);
  __uint(max_entries, 1 << RULE_CACHE_BITS);
  __type(key, __u32);
  __type(value, struct cached_rule);
} rule_cache SEC(".maps");

static __always_inline int load_rule(volatile struct cached_rule* cached, __u64 key,
                                     struct unwind_rule* rule) {
  const __u64 bits = cached->rule;
  *rule = (struct unwind_rule){bits, bits >> 32, bits >> 40, bits >> 48, bits >> 56};
  return cached->check == (key ^ bits * RULE_MIXER);
}

static __always_inline void store_rule(volatile struct cached_rule* cached, __u64 key,
                                       struct unwind_rule rule) {
  __u64 bits = 0;
  __builtin_memcpy(&bits, &rule, sizeof bits);
  cached->rule = bits;
  cached->check = key ^ bits * RULE_MIXER;
}

static __always_inline __u64 modified_ns(struct inode* inode) {
  const __u64 second = 1000000000;
  if (bpf_core_field_exists(inode->i_mtime_sec)) {
    return BPF_CORE_READ(inode, i_mtime_sec) * second + BPF_CORE_READ(inode, i_mtime_nsec);
  }
  struct inode___before_6_11* older = (void*)inode;
  if (bpf_core_field_exists(older->__i_mtime)) {
    return BPF_CORE_READ(older, __i_mtime.tv_sec) * second +
           BPF_CORE_READ(older, __i_mtime.tv_nsec);
  }
  struct inode___before_6_7* oldest = (void*)inode;
  return BPF_CORE_READ(oldest, i_mtime.tv_sec) * second + BPF_CORE_READ(oldest, i_mtime.tv_nsec);
}

static long describe_region(struct task_struct* task, struct vm_area_struct* vma,
                            struct in_thread* in) {
  struct thread_state* thread = in->thread;
  if (!(vma->vm_flags & VM_EXEC)) return 0;
  thread->region.start = vma->vm_start;
  thread->region.end = vma->vm_end;
  thread->region.file_offset = vma->vm_pgoff * PAGE_BYTES;
  struct file* file = vma->vm_file;
  if (file) {
    struct inode* inode = file->f_inode;
    struct file_key* key = &thread->deferred.missing_table;
    key->inode = inode->i_ino;
    key->bytes = inode->i_size;
    key->modified_ns = modified_ns(inode);
    key->device = inode->i_sb->s_dev;
    thread->copy_hint = hint_for(task, vma, inode);
  } else {
    thread->copy_hint = hint_for(task, vma, NULL);
  }
  return 0;
}

// From Linux 6.4 the kernel counts the changes to an address space.
static __always_inline int has_address_space_versions(void) {
  return bpf_core_field_exists(((struct mm_struct*)0)->mm_lock_seq) ||
         bpf_core_field_exists(((struct mm_struct___before_6_14*)0)->mm_lock_seq);
}

// Drops the thread's remembered regions unless the address space is provably unchanged.
static __always_inline void revalidate_regions(struct thread_state* thread, struct mm_struct* mm) {
  struct mm_struct___before_6_14* older = (void*)mm;
  __u32 version = thread->regions_version + 1;
  if (bpf_core_field_exists(mm->mm_lock_seq)) {
    version = mm->mm_lock_seq.sequence;
  } else if (bpf_core_field_exists(older->mm_lock_seq)) {
    version = older->mm_lock_seq;
  }
  if (version != thread->regions_version) thread->region_count = 0;
  thread->regions_version = version;
  const __u32 code_version = thread->image * RULE_MIXER + mm->exec_vm;
  if (code_version != thread->code_version) {
    for (int i = 0; i < CODE_REGIONS; i++) thread->regions[i].end = 0;
  }
  thread->code_version = code_version;
  // In the middle of an exec the image is still the old one.
  thread->address_space = (((__u64)thread->image << 32 | version) * RULE_MIXER) ^ mm->start_stack;
}

// For when another thread has locked the address space, as a runtime's compilers and collectors
// often do. The daemon could finish the walk, but by then the objects that name V8's frames may
// have moved. So this trusts the regions of earlier walks, if the amount of code has stayed the
// same.
static __always_inline int find_earlier_region(struct thread_state* thread, __u64 pc) {
  if (!thread->has_runtime || thread->code_is_new) return LOOKUP_LATER;
  for (int i = 0; i < CODE_REGIONS; i++) {
    if (pc < thread->regions[i].start || pc >= thread->regions[i].end) continue;
    thread->region = thread->regions[i];
    return LOOKUP_FOUND;
  }
  return LOOKUP_LATER;
}

// Sets thread->region. Global functions are verified once, whatever calls them.
__noinline int find_region(struct thread_state* thread, __u64 pc) {
  if (!thread) return LOOKUP_NOT_CODE;
  struct code_region* region = &thread->region;
  if (pc >= region->start && pc < region->end) return LOOKUP_FOUND;
  for (__u32 i = 0; i < CODE_REGIONS && i < thread->region_count; i++) {
    if (pc < thread->regions[i].start || pc >= thread->regions[i].end) continue;
    *region = thread->regions[i];
    return LOOKUP_FOUND;
  }

  struct file_key* key = &thread->deferred.missing_table;
  *key = (struct file_key){};
  *region = (struct code_region){};
  struct in_thread in = {thread};
  const long error = bpf_find_vma(bpf_get_current_task_btf(), pc, describe_region, &in, 0);
  if (error && error != -ENOENT) return find_earlier_region(thread, pc);
  if (!region->end) return LOOKUP_NOT_CODE;
  if (!trace_back_copy(&in, pc)) {
    *key = (struct file_key){};
    return LOOKUP_LATER;
  }
  if (key->device) {
    const struct file_key on_stack = *key;  // Linux 6.1 takes no key from a function's argument
    const struct unwind_table* table = bpf_map_lookup_elem(&tables, &on_stack);
    if (!table) return LOOKUP_LATER;
    region->table = *table;
    *key = (struct file_key){};
  }
  thread->regions[thread->region_count++ & (CODE_REGIONS - 1)] = *region;
  return LOOKUP_FOUND;
}

// After a call that may have put a copy of text at `address`. The tracer then knows of the copy
// before it has to finish a walk through it.
static __always_inline void look_for_text_copy(struct thread_state* thread, __u64 address) {
  thread->region.end = 0;
  thread->region_count = 0;
  thread->code_is_new = 1;
  find_region(thread, address);
  thread->code_is_new = 0;
}

struct row_search {
  struct thread_state* thread;
  __u64 file_offset;
};

// Leaves row_count at 0 when the search is over.
static long halve_rows(__u32 round, struct row_search* search) {
  struct thread_state* thread = search->thread;
  const __u32 half = thread->row_count / 2;
  const __u32 middle = thread->first_row + half;
  const struct unwind_chunk_key key = {thread->region.table.id, middle / UNWIND_CHUNK_ROWS};
  const struct unwind_chunk* chunk = bpf_map_lookup_elem(&chunks, &key);
  __u64 index = middle % UNWIND_CHUNK_ROWS;
  barrier_var(index);
  if (!chunk || index >= UNWIND_CHUNK_ROWS) return 1;
  if (chunk->rows[index].file_offset <= search->file_offset) {
    thread->rule = chunk->rows[index].rule;
    thread->first_row = middle + 1;
    thread->row_count -= half + 1;
  } else {
    thread->row_count = half;
  }
  return thread->row_count == 0;
}

// Sets thread->rule for an address in thread->region.
__noinline int find_rule(struct thread_state* thread, __u64 pc) {
  if (!thread) return LOOKUP_NOT_CODE;
  const __u64 offset = pc - thread->region.start + thread->region.file_offset;
  thread->rule = (struct unwind_rule){};
  if (thread->region.table.rows == 0 || offset >> 32) return LOOKUP_FOUND;

  const __u64 key = (__u64)thread->region.table.id << 32 | offset;
  const __u32 bucket = key * RULE_MIXER >> (64 - RULE_CACHE_BITS);
  volatile struct cached_rule* cached = bpf_map_lookup_elem(&rule_cache, &bucket);
  if (!cached) return LOOKUP_LATER;
  if (load_rule(cached, key, &thread->rule)) return LOOKUP_FOUND;

  struct row_search search = {thread, offset};
  thread->rule = (struct unwind_rule){};
  thread->first_row = 0;
  thread->row_count = thread->region.table.rows;
  bpf_loop(33, halve_rows, &search, 0);
  if (thread->row_count) return LOOKUP_LATER;
  store_rule(cached, key, thread->rule);
  return LOOKUP_FOUND;
}
