#include "proto/validation.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "base/text.h"
#include "proto/uint128.h"

namespace alloctrace::proto {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

bool in_range(uint32_t index, int size) { return index < static_cast<uint32_t>(size); }

Failure dangling(std::string_view owner, int position, std::string_view target, uint32_t index,
                 int size) {
  return fail(ErrorKind::kInvalid, "{} {} refers to {} {} of {}", owner, position, target, index,
              size);
}

Status validate_module(const Module& module, int position) {
  // Build IDs become parts of paths and URLs.
  if (module.build_id().find_first_not_of("0123456789abcdef") != std::string::npos) {
    return fail(ErrorKind::kInvalid, "the build ID of module {} is not hexadecimal", position);
  }
  return {};
}

Status validate_frame(const Recording& recording, const Frame& frame, int position) {
  if (!in_range(frame.module(), recording.modules_size())) {
    return dangling("frame", position, "module", frame.module(), recording.modules_size());
  }
  for (const Location& location : frame.locations()) {
    const uint32_t last = std::max(location.function(), location.file());
    if (!in_range(last, recording.strings_size())) {
      return dangling("frame", position, "string", last, recording.strings_size());
    }
  }
  return {};
}

// `depths` has the number of inlined calls of each frame, and one for itself.
Status validate_stack(const std::vector<int>& depths, const Stack& stack, int position) {
  if (stack.allocator_frames() > static_cast<uint32_t>(stack.frames_size())) {
    return fail(ErrorKind::kInvalid, "stack {} has more allocator frames than frames", position);
  }
  const auto frames = static_cast<int>(depths.size());
  size_t depth = 0;
  for (const uint32_t frame : stack.frames()) {
    if (!in_range(frame, frames)) return dangling("stack", position, "frame", frame, frames);
    depth += depths[frame];
  }
  if (depth > kMaxStackFrames) {
    return fail(ErrorKind::kInvalid, "stack {} has more than {} frames", position, kMaxStackFrames);
  }
  return {};
}

// Far above anything real, and low enough that the sums can be scaled and rounded.
constexpr __uint128_t kMaxSpacetime = __uint128_t{1} << 120;

bool classes_fit_live(const Usage& usage) {
  __uint128_t bytes = 0;
  __uint128_t count = 0;
  for (const Amount* amount : {&usage.definitely_lost(), &usage.indirectly_lost(),
                               &usage.possibly_lost(), &usage.still_reachable()}) {
    bytes += amount->bytes();
    count += amount->count();
  }
  return bytes <= usage.live().bytes() && count <= usage.live().count();
}

Status validate_bands(const Recording& recording, const Process& process, int position) {
  __uint128_t spans = 0;
  __uint128_t bands = 0;
  const auto adds_up = [](const Uint128& area, __uint128_t& sum) {
    return load(area) <= kMaxSpacetime && (sum += load(area)) <= kMaxSpacetime;
  };
  for (const TimelineSpan& span : process.timeline()) {
    bool possible = adds_up(span.byte_nanoseconds(), spans);
    for (const TimelineSpan::Band& band : span.bands()) {
      if (!in_range(band.stack(), recording.stacks_size())) {
        return dangling("process", position, "stack", band.stack(), recording.stacks_size());
      }
      possible = possible && adds_up(band.byte_nanoseconds(), bands);
    }
    if (!possible) {
      return fail(ErrorKind::kInvalid, "process {} has an impossible spacetime", position);
    }
  }
  return {};
}

Status validate_regions(const Recording& recording, const Process& process, int position) {
  uint64_t last_end = 0;
  for (const Region& region : process.regions()) {
    if (region.start() < last_end || region.end() < region.start()) {
      return fail(ErrorKind::kInvalid, "the regions of process {} overlap or are out of order",
                  position);
    }
    if (region.has_stack() && !in_range(region.stack(), recording.stacks_size())) {
      return dangling("process", position, "stack", region.stack(), recording.stacks_size());
    }
    last_end = region.end();
  }
  return {};
}

Status validate_windows(const Process& process, int position) {
  const HeapWindow& heap = process.heap_window();
  if (heap.state() == HeapWindow::STATE_DATED && heap.end_ns() < heap.start_ns()) {
    return fail(ErrorKind::kInvalid, "the heap window of process {} runs backwards", position);
  }
  const auto& points = process.growth().recent();
  if (!std::is_sorted(points.begin(), points.end(),
                      [](const auto& a, const auto& b) { return a.time_ns() < b.time_ns(); })) {
    return fail(ErrorKind::kInvalid, "the growth of process {} runs backwards", position);
  }
  return {};
}

// `spacetime` is the running sum over all processes.
Status validate_process(const Recording& recording, const Process& process, int position,
                        __uint128_t& spacetime) {
  constexpr double kMaxVariance = 0x1p200;
  for (const Usage& usage : process.usage()) {
    if (!in_range(usage.stack(), recording.stacks_size())) {
      return dangling("process", position, "stack", usage.stack(), recording.stacks_size());
    }
    for (const __uint128_t area :
         {load(usage.byte_nanoseconds()), load(usage.block_nanoseconds())}) {
      if (area > kMaxSpacetime - spacetime) {
        return fail(ErrorKind::kInvalid, "process {} has an impossible spacetime", position);
      }
      spacetime += area;
    }
    if (!classes_fit_live(usage)) {
      return fail(ErrorKind::kInvalid, "the leak classes of process {} exceed its live heap",
                  position);
    }
    for (const double variance : {usage.live_variance(), usage.allocated_variance()}) {
      if (std::isnan(variance) || variance < 0 || variance > kMaxVariance) {
        return fail(ErrorKind::kInvalid, "process {} has an impossible variance", position);
      }
    }
  }
  for (const Refusal& refusal : process.refusals()) {
    if (!in_range(refusal.stack(), recording.stacks_size())) {
      return dangling("process", position, "stack", refusal.stack(), recording.stacks_size());
    }
  }
  if (!std::is_sorted(process.timeline().begin(), process.timeline().end(),
                      [](const auto& a, const auto& b) { return a.end_ns() < b.end_ns(); })) {
    return fail(ErrorKind::kInvalid, "the timeline of process {} runs backwards", position);
  }
  return validate_bands(recording, process, position)
      .and_then([&] { return validate_regions(recording, process, position); })
      .and_then([&] { return validate_windows(process, position); });
}

bool holds_text(const FieldDescriptor& field) {
  if (const Descriptor* type = field.message_type()) {
    for (int i = 0; i < type->field_count(); ++i) {
      if (holds_text(*type->field(i))) return true;
    }
  }
  return field.type() == FieldDescriptor::TYPE_STRING;
}

// Calls `visit(field, index)` for each value that is or contains text. A single field has index -1.
// Reflection means that no field added later can be forgotten.
template <class Visit>
void for_each_text_value(const Message& message, Visit visit) {
  std::vector<const FieldDescriptor*> fields;
  message.GetReflection()->ListFields(message, &fields);
  for (const FieldDescriptor* field : fields) {
    if (!holds_text(*field)) continue;
    if (!field->is_repeated()) {
      visit(field, -1);
      continue;
    }
    const int size = message.GetReflection()->FieldSize(message, field);
    for (int index = 0; index < size; ++index) visit(field, index);
  }
}

std::string text_of(const Message& message, const FieldDescriptor* field, int index) {
  const auto& access = *message.GetReflection();
  return index < 0 ? access.GetString(message, field)
                   : access.GetRepeatedString(message, field, index);
}

}  // namespace

Status validate(const Recording& recording) {
  if (recording.strings_size() > 0 && !recording.strings(0).empty()) {
    return fail(ErrorKind::kInvalid, "its first string is not empty");
  }
  Status status;
  for (int i = 0; status && i < recording.modules_size(); ++i) {
    status = validate_module(recording.modules(i), i);
  }
  std::vector<int> depths;
  for (int i = 0; status && i < recording.frames_size(); ++i) {
    depths.push_back(std::max(recording.frames(i).locations_size(), 1));
    status = validate_frame(recording, recording.frames(i), i);
  }
  for (int i = 0; status && i < recording.stacks_size(); ++i) {
    status = validate_stack(depths, recording.stacks(i), i);
  }
  __uint128_t spacetime = 0;
  for (int i = 0; status && i < recording.processes_size(); ++i) {
    status = validate_process(recording, recording.processes(i), i, spacetime);
  }
  return status;
}

bool is_printable(const Message& message) {
  const auto& access = *message.GetReflection();
  bool clean = true;
  for_each_text_value(message, [&](const FieldDescriptor* field, int index) {
    if (!clean) return;
    if (field->message_type() != nullptr) {
      clean = is_printable(index < 0 ? access.GetMessage(message, field)
                                     : access.GetRepeatedMessage(message, field, index));
    } else {
      const std::string text = text_of(message, field, index);
      clean = printable(text) == text;
    }
  });
  return clean;
}

void make_printable(Message& message) {
  const auto& access = *message.GetReflection();
  for_each_text_value(message, [&](const FieldDescriptor* field, int index) {
    if (field->message_type() != nullptr) {
      make_printable(index < 0 ? *access.MutableMessage(&message, field)
                               : *access.MutableRepeatedMessage(&message, field, index));
    } else if (index < 0) {
      access.SetString(&message, field, printable(text_of(message, field, index)));
    } else {
      access.SetRepeatedString(&message, field, index, printable(text_of(message, field, index)));
    }
  });
}

}  // namespace alloctrace::proto
