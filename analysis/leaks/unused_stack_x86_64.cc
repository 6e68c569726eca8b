#include "analysis/leaks/unused_stack.h"

namespace alloctrace::leaks {

MemoryRange unused_stack(const ProcessMemory& memory, const ThreadState& thread) {
  constexpr uint64_t kDescriptorBytes = 2304;
  constexpr uint64_t kMaxBytesAboveDescriptor = 64 << 10;
  const uint64_t end = thread.stack_pointer - thread.red_zone_bytes;
  const Mapping* mapping = memory.mapping_at(thread.stack_pointer);
  if (mapping == nullptr) return {};
  if (mapping->path == "[stack]") return {mapping->range.start, end};

  // The kernel merges neighbouring mappings, so only the thread's descriptor can tell. In glibc
  // and musl it lies above the stack, points to itself, and holds the address and size of both.
  const uint64_t descriptor = thread.thread_pointer;
  if (descriptor < end || memory.word_at(descriptor) != descriptor) return {};
  for (uint64_t field = descriptor; field < descriptor + kDescriptorBytes; field += kWordBytes) {
    const uint64_t start = memory.word_at(field);
    if (start == 0 || start >= end || memory.mapping_at(start) == nullptr) continue;
    const uint64_t top = start + memory.word_at(field + kWordBytes);
    if (top > descriptor && top - descriptor <= kMaxBytesAboveDescriptor) return {start, end};
  }
  return {};
}

// From the stack pointer up: the return address into __run_exit_handlers, its variables, the six
// registers that it saved, the return address into exit, which follows it in the code, and a word
// that aligns the stack.
std::vector<MemoryRange> gaps_in_exit_frames(const ProcessMemory& memory,
                                             const ThreadState& thread) {
  constexpr uint64_t kSavedBytes = 6 * kWordBytes;
  constexpr uint64_t kMaxFrameBytes = 20 * kWordBytes;
  constexpr uint64_t kMaxCodeBytes = 512;
  constexpr uint64_t kExitCodeBytes = 32;
  constexpr uint32_t kSubtractEightFromRsp = 0x08ec8348;
  if (thread.exit_kind != ThreadState::ExitKind::kProcess) return {};
  const uint64_t in_handlers = memory.word_at(thread.stack_pointer);
  const Mapping* code = memory.mapping_at(in_handlers);
  if (code == nullptr || !code->executable || code->path.find("/libc.so.6") == std::string::npos) {
    return {};
  }
  const uint64_t frame = thread.stack_pointer + kWordBytes;
  for (uint64_t slot = frame + kSavedBytes; slot < frame + kMaxFrameBytes; slot += kWordBytes) {
    const uint64_t in_exit = memory.word_at(slot);
    if (in_exit <= in_handlers || in_exit - in_handlers > kMaxCodeBytes) continue;
    std::vector<MemoryRange> gaps{{frame, slot - kSavedBytes}};
    for (uint64_t at = in_exit - kExitCodeBytes; at < in_exit; ++at) {
      if (static_cast<uint32_t>(memory.word_at(at)) != kSubtractEightFromRsp) continue;
      gaps.push_back({slot + kWordBytes, slot + 2 * kWordBytes});
    }
    return gaps;
  }
  return {};
}

}  // namespace alloctrace::leaks
