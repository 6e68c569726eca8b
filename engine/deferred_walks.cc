#include "engine/deferred_walks.h"

#include <algorithm>
#include <cstring>

#include "abi/runtimes/hotspot.h"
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

// A run of Java frames. Their slots come from the copy, since the thread has moved on. Their code
// and methods come from the process.
struct JavaRun {
  unwind_walk walk;
  unwind_memory stack;
  std::array<__u64, UNWIND_MAX_FRAMES> addresses;
  std::vector<runtime_frame> frames;
  const symbolizer::TargetMemory* process = nullptr;

  __u64 word_at(__u64 address) {
    __u64 word = 0;
    return unwind_read(&stack, address, sizeof word, &word) != 0 ? word : process->value(address);
  }

  void take(const symbolizer::TargetMemory& memory, const hotspot_layout& layout);
};

thread_local JavaRun* current_java_run = nullptr;

void JavaRun::take(const symbolizer::TargetMemory& memory, const hotspot_layout& layout) {
  process = &memory;
  current_java_run = this;
  while (walk.end == UNWIND_GOING && is_in_range(layout.code, unwind_pc(&walk)) != 0) {
    runtime_frame frame{};
    const unwind_rule rule = hotspot_frame(&layout, &walk, unwind_pc(&walk), &frame);
    frame.depth = walk.depth;
    if (frame.kind != 0 && walk.depth < addresses.size()) frames.push_back(frame);
    unwind_frame(&walk, rule, &stack, addresses.data());
  }
}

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

model::RawStack DeferredWalks::stack_of(const call_event& event, const model::AddressSpaces& spaces,
                                        RuntimeEvents& runtimes) {
  if (event.end == UNWIND_END_OVERLOAD) by_thread_.erase(event.header.thread);
  const auto found =
      event.end == UNWIND_END_DEFERRED ? by_thread_.find(event.header.thread) : by_thread_.end();
  if (found == by_thread_.end()) {
    return to_raw_stack(event.frames, event.depth, event.allocator_frames, event.end);
  }
  std::copy_n(event.frames, event.depth, frames_.begin());
  finish(found->second, event.header, spaces.of(event.header.pid), runtimes);
  const unwind_walk walk = found->second.walk;
  by_thread_.erase(found);
  return to_raw_stack(frames_.data(), walk.depth, walk.allocator_frames, walk.end);
}

// False if the walk's frame is not Java's.
bool DeferredWalks::take_java_frames(Pending& pending, const event_header& event,
                                     RuntimeEvents& runtimes) {
  ProcessRuntimes* process = runtimes.of(event);
  if (process == nullptr) return false;
  // In this order, since a start may end between the two.
  if (!process->needs_start() &&
      is_in_range(process->layouts().hotspot.code, unwind_pc(&pending.walk)) == 0) {
    return false;
  }
  const auto run =
      std::make_shared<JavaRun>(JavaRun{pending.walk, std::move(pending.memory), frames_});
  if (!process->read_now(
          [run](const symbolizer::TargetMemory& memory, const runtime_layouts& layouts) {
            run->take(memory, layouts.hotspot);
          })) {
    pending.walk.end = UNWIND_END_OVERLOAD;
    return true;
  }
  const bool has_moved = run->walk.depth != pending.walk.depth;
  pending.walk = run->walk;
  pending.memory = std::move(run->stack);
  frames_ = run->addresses;
  runtimes.add_deferred(run->frames);
  return has_moved;
}

void DeferredWalks::finish(Pending& pending, const event_header& event,
                           const model::AddressSpace& space, RuntimeEvents& runtimes) {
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
    } else if (take_java_frames(pending, event, runtimes)) {
      continue;
    } else if (walk.word_bytes == 4 && walk.depth == 0) {
      rule = compat_vdso_syscall_rule();
    }
    // V8's builtins run JavaScript functions, which a copy of the stack does not name.
    if (rule.kind == UNWIND_NONE && code->has_runtime() &&
        code->runtime.kind() == proto::RuntimeFile::KIND_V8) {
      walk.may_have_skipped = 1;
    }
    unwind_frame(&walk, rule, &pending.memory, frames_.data());
  }
}

}  // namespace alloctrace::engine

static __u64 runtime_word(__u64 address) {
  return alloctrace::engine::current_java_run->word_at(address);
}
