#include "report/table/joined_stacks.h"

namespace alloctrace::report {

proto::Recording join_stacks(const proto::Recording& recording, const proto::Recording& base) {
  const auto first_string = static_cast<uint32_t>(recording.strings_size());
  const auto first_module = static_cast<uint32_t>(recording.modules_size());
  const auto first_frame = static_cast<uint32_t>(recording.frames_size());
  const auto moved_string = [&](uint32_t index) { return index == 0 ? 0 : first_string + index; };

  proto::Recording joined = recording;
  joined.mutable_strings()->MergeFrom(base.strings());
  joined.mutable_modules()->MergeFrom(base.modules());
  for (const proto::Frame& original : base.frames()) {
    proto::Frame& frame = *joined.add_frames() = original;
    frame.set_module(first_module + frame.module());
    for (proto::Location& location : *frame.mutable_locations()) {
      location.set_function(moved_string(location.function()));
      location.set_file(moved_string(location.file()));
      location.set_short_name(moved_string(location.short_name()));
    }
  }
  for (const proto::Stack& original : base.stacks()) {
    proto::Stack& stack = *joined.add_stacks() = original;
    for (uint32_t& frame : *stack.mutable_frames()) frame += first_frame;
  }
  return joined;
}

}  // namespace alloctrace::report
