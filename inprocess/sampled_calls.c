// The sampler's hook for the entry points that the library does not export (allocator_hooks.h).
#include "inprocess/hooked_calls.h"
#include "inprocess/recorder/heap_hooks.h"
#include "inprocess/sampling.h"

static bool end_visited_sample(const void* heap, const void* area, void* block, size_t bytes,
                               void* context) {
  (void)heap, (void)area, (void)bytes, (void)context;
  if (block) end_if_sampled(block);
  return true;
}

struct call_outcome on_sampled_call(const struct call_frame* frame, const struct heap_hook* hook) {
  const struct probe_site site = hook->site;
  const uintptr_t* arguments = frame->arguments;
  void* pointer = (void*)arguments[site.pointer_argument];
  if (site.role == ROLE_FREE_HEAP && hook->substitute)
    visit_heap(frame, hook, end_visited_sample, NULL);
  if (site.role == ROLE_FREE) end_if_sampled(pointer);
  if (ends_at_entry(site.role)) return (struct call_outcome){0, hook->function};

  const size_t old_bytes = site.role == ROLE_REALLOCATE ? end_if_sampled(pointer) : 0;
  const size_t before = progress();
  const uintptr_t returned = ((any_function*)hook->function)(
      arguments[1], arguments[2], arguments[3], arguments[4], arguments[5], arguments[6]);
  const struct heap_result result =
      read_result(frame, site, requested_bytes(frame, site), returned);
  if (result.keeps_old) restore_sample(pointer, old_bytes);
  counted((void*)result.block, result.bytes, before);
  return (struct call_outcome){returned, 0};
}
