#include "engine/deferred_walks.h"

#include <algorithm>
#include <cstring>

#include "abi/unwind_step.h"

static int unwind_read(unwind_memory* memory, __u64 address, __u32 bytes, __u64* word) {
  const __u64 offset = address % STACK_CHUNK_BYTES;
  const auto chunk =
      std::ranges::lower_bound(memory->chunks, address - offset, {}, &chunk_event::address);
  if (address % bytes != 0 || chunk == memory->chunks.end() || chunk->address != address - offset) {
    return 0;
  }
  *word = 0;
  std::memcpy(word, chunk->bytes + offset, bytes);
  return 1;
}

namespace alloctrace::engine {
namespace {

model::RawStack to_raw_stack(const __u64* frames, size_t depth, uint32_t allocator_frames,
                             uint32_t end) {
  return {{reinterpret_cast<const uint64_t*>(frames), depth},
          allocator_frames,
          model::to_stack_end(end)};
}

}  // namespace

void DeferredWalks::begin(const deferred_event& event, const model::AddressSpace& space) {
  by_thread_[event.header.thread] = {event.header.image, event.walk};

  const auto position = space.locate({unwind_pc(&event.walk)});
  if (!position || event.missing_table.device == 0) return;
  const ModuleRef code = module_of(*position->code);
  tables_.request(code);
  // A size that differs means that a lost record has left the wrong file at that address.
  if (!code->file || code->identity.bytes == event.missing_table.bytes) {
    code->table.bind(event.missing_table);
  }
}

void DeferredWalks::add(const chunk_event& chunk) {
  const auto found = by_thread_.find(chunk.header.thread);
  if (found != by_thread_.end()) found->second.memory.chunks.push_back(chunk);
}

void DeferredWalks::forget(model::ImageId image) {
  absl::erase_if(by_thread_, [&](const auto& entry) { return entry.second.image == image; });
}

model::RawStack DeferredWalks::stack_of(const call_event& event,
                                        const model::AddressSpaces& spaces) {
  if (event.end == UNWIND_END_OVERLOAD) by_thread_.erase(event.header.thread);
  const auto found =
      event.end == UNWIND_END_DEFERRED ? by_thread_.find(event.header.thread) : by_thread_.end();
  if (found == by_thread_.end()) {
    return to_raw_stack(event.frames, event.depth, event.allocator_frames, event.end);
  }
  std::copy_n(event.frames, event.depth, frames_.begin());
  finish(found->second, spaces.of(event.header.pid));
  const unwind_walk walk = found->second.walk;
  by_thread_.erase(found);
  return to_raw_stack(frames_.data(), walk.depth, walk.allocator_frames, walk.end);
}

void DeferredWalks::finish(Pending& pending, const model::AddressSpace& space) {
  unwind_walk& walk = pending.walk;
  for (walk.end = UNWIND_GOING; walk.end == UNWIND_GOING;) {
    const auto position = space.locate({unwind_pc(&walk)});
    if (!position) {
      walk.end = UNWIND_END_NO_RULE;
      return;
    }
    unwind_rule rule{};
    const ModuleRef code = module_of(*position->code);
    if (code->file) {
      if (!tables_.await(code)) {
        // Rules only lead to the caller. This frame is known, and is often the one that matters.
        if (walk.depth < frames_.size()) frames_[walk.depth++] = unwind_pc(&walk);
        walk.end = UNWIND_END_OVERLOAD;
        return;
      }
      rule = code->table.find(position->offset);
    } else if (walk.word_bytes == 4 && walk.depth == 0) {
      rule = compat_vdso_syscall_rule();
    }
    unwind_frame(&walk, rule, &pending.memory, frames_.data());
  }
}

}  // namespace alloctrace::engine
