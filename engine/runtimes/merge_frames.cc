#include "engine/runtimes/merge_frames.h"

namespace alloctrace::engine {

model::RawStack merge_frames(const model::RawStack& native, std::span<const runtime_frame> frames,
                             const python_layout& python, code_range interpreter,
                             const PlaceRuntimeFrame& place, std::vector<uint64_t>& merged) {
  model::RawStack stack = native;
  const auto is_python = [](const runtime_frame& frame) { return frame.kind >= PYTHON_FRAME; };
  const auto generated_end = std::ranges::find_if(frames, is_python);
  auto generated = frames.begin();
  auto next_python = generated_end;
  const auto mark_as_cut = [&] {
    if (stack.end != proto::Stack::END_ROOT) return;
    stack.end = frames.size() >= MAX_RUNTIME_FRAMES ? proto::Stack::END_DEPTH_LIMIT
                                                    : proto::Stack::END_NO_RULE;
  };
  // False if they end before the loop's last.
  const auto add_frames_of_loop = [&] {
    while (next_python != frames.end()) {
      const runtime_frame& frame = *next_python++;
      if (frame.object != 0) merged.push_back(place(frame, 0));
      if (frame.kind == PYTHON_ENTRY) return true;
    }
    return false;
  };

  merged.clear();
  for (size_t depth = 0; depth < native.addresses.size(); ++depth) {
    const uint64_t address = native.addresses[depth];
    if (generated != generated_end && generated->depth == depth) {
      if (generated->kind != RUNTIME_STUB) merged.push_back(place(*generated, address));
      ++generated;
    } else if (is_in_python_loop(&python, address) == 0) {
      if (next_python == generated_end || !is_in_range(interpreter, address))
        merged.push_back(address);
    } else if (const bool has_frames = next_python != frames.end(); !add_frames_of_loop()) {
      mark_as_cut();
      if (has_frames) break;
      merged.push_back(address);
    }
    if (depth < native.allocator_frames) stack.allocator_frames = merged.size();
  }
  if (next_python != frames.end()) mark_as_cut();
  while (add_frames_of_loop()) {
  }
  if (merged.empty()) return native;
  stack.addresses = merged;
  return stack;
}

}  // namespace alloctrace::engine
