// The USDT probes of a sampler in the process, which has already chosen and weighed the blocks.
#pragma once

#include "bpf/programs/heap_calls.h"

// By the same key as `sites`.
struct {
  __uint(type, BPF_MAP_TYPE_HASH);
  __uint(map_flags, BPF_F_NO_PREALLOC);
  __uint(max_entries, 16384);
  __type(key, __u64);
  __type(value, struct sampler_site);
} sampler_sites SEC(".maps");

static __always_inline __u64 numbered_register(struct task_struct* task, __u8 number) {
  __u64 value = 0;
  if (number) bpf_probe_read_kernel(&value, 8, (__u64*)bpf_task_pt_regs(task) + number - 1);
  return value;
}

// Into thread->arguments[number]. Returns 0 if it is in memory that cannot be read now.
__noinline int read_usdt_argument(struct thread_state* thread, const struct usdt_argument* form,
                                  __u32 number) {
  if (!thread || !form) return 0;
  struct task_struct* task = bpf_get_current_task_btf();
  __u64 value = form->displacement + numbered_register(task, form->base) +
                numbered_register(task, form->index) * form->scale;
  if (form->flags & USDT_PLUS_SITE) value += thread->deferred.walk.ip;
  if (form->flags & USDT_PLUS_THREAD) value += thread_pointer(task);
  __u64 bytes = form->bytes;
  barrier_var(bytes);
  if (bytes > 8) return 0;
  if (form->flags & USDT_IN_MEMORY) {
    __u64 loaded = 0;
    if (bpf_probe_read_user(&loaded, bytes, (void*)value)) return 0;
    value = loaded;
  }
  const __u64 spare_bits = (64 - 8 * bytes) & 63;
  value = value >> form->shift << spare_bits;
  thread->arguments[number & 7] =
      form->flags & USDT_SIGNED ? (__u64)((__s64)value >> spare_bits) : value >> spare_bits;
  return 1;
}

// The walk holds the registers. Returns 0 if the event was lost.
__noinline int note_sample(struct thread_state* thread, const struct probe_site* site, __u64 key) {
  const struct sampler_site* forms = bpf_map_lookup_elem(&sampler_sites, &key);
  if (!thread || !site || !forms) return 0;
#pragma unroll
  for (int i = 0; i < 4; i++) {
    if (!read_usdt_argument(thread, &forms->arguments[i], i + 1)) return 0;
  }
  const __u64 block = thread->arguments[1];
  if (!block) return 1;
  if (site->role == ROLE_SAMPLED_FREE) {
    const __u8 flags = thread->arguments[2] ? EVENT_TEMPORARY : 0;
    return send_block_event(thread, EVENT_FREED, flags, site->heap, block);
  }

  // No block is this large, and none stands for less than itself.
  const __u64 bytes = thread->arguments[2], weighted = thread->arguments[3];
  if (weighted >> 47 || weighted < bytes) return 0;
  if (!bytes) return 1;
  struct call_event* event = &thread->event;
  event->header.type = EVENT_ALLOCATED;
  event->header.role = site->role;
  event->header.flags = 0;
  event->header.heap = site->heap;
  event->address = block;
  event->bytes = bytes;
  event->weighted_bytes = weighted;
  event->sample_bytes = thread->arguments[4];
  event->error_number = 0;
  thread->deferred.walk.interrupted = 1;
  return send_with_stack(thread, 0);
}
