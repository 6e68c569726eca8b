#include "proto/validation.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "base/text.h"
#include "proto/memory_error.h"
#include "proto/uint128.h"

namespace alloctrace::proto {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

// Far above anything real, and low enough that the sums can be scaled and rounded.
constexpr __uint128_t kMaxSpacetime = __uint128_t{1} << 120;
constexpr double kMaxVariance = 0x1p200;

bool add_spacetime(const Uint128& area, __uint128_t& sum) {
  return load(area) <= kMaxSpacetime && (sum += load(area)) <= kMaxSpacetime;
}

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

// Keeps the first fault that it finds.
class Validator {
 public:
  explicit Validator(const Recording& recording) : recording_(recording) {}

  Status run() && {
    require(recording_.strings().empty() || recording_.strings(0).empty(),
            "its first string is not empty");
    check_each("module", recording_.modules());
    check_each("frame", recording_.frames());
    check_each("stack", recording_.stacks());
    check_each("process", recording_.processes());
    return std::move(status_);
  }

 private:
  void check_each(std::string_view noun, const auto& items) {
    noun_ = noun;
    for (position_ = 0; status_ && position_ < items.size(); ++position_) check(items[position_]);
  }

  // The item that is being checked, such as "stack 3", fills the first field of `fault`.
  template <class... Args>
  bool require(bool holds, fmt::format_string<std::string, Args...> fault, Args&&... args) {
    if (!holds && status_) {
      status_ = fail(ErrorKind::kInvalid, fault, fmt::format("{} {}", noun_, position_),
                     std::forward<Args>(args)...);
    }
    return holds;
  }

  bool require_index(std::string_view target, uint32_t index, int size) {
    return require(std::cmp_less(index, size), "{} refers to {} {} of {}", target, index, size);
  }
  void require_stack(uint32_t index) { require_index("stack", index, recording_.stacks_size()); }

  void check(const Module& module) {
    // Build IDs become parts of paths and URLs.
    require(module.build_id().find_first_not_of("0123456789abcdef") == std::string::npos,
            "the build ID of {} is not hexadecimal");
  }

  void check(const Frame& frame) {
    depths_.push_back(std::max(frame.locations_size(), 1));
    require_index("module", frame.module(), recording_.modules_size());
    for (const Location& location : frame.locations()) {
      require_index("string",
                    std::max({location.function(), location.file(), location.short_name()}),
                    recording_.strings_size());
    }
  }

  void check(const Stack& stack) {
    require(std::cmp_less_equal(stack.allocator_frames(), stack.frames_size()),
            "{} has more allocator frames than frames");
    const int frames = recording_.frames_size();
    size_t depth = 0;
    for (const uint32_t frame : stack.frames()) {
      if (require_index("frame", frame, frames)) depth += depths_[frame];
    }
    require(depth <= kMaxStackFrames, "{} has more than {} frames", kMaxStackFrames);
  }

  void check(const Usage& usage) {
    require_stack(usage.stack());
    check_figures(usage);
  }

  void check_figures(const Usage& usage) {
    require(add_spacetime(usage.byte_nanoseconds(), spacetime_) &&
                add_spacetime(usage.block_nanoseconds(), spacetime_),
            "{} has an impossible spacetime");
    require(classes_fit_live(usage), "the leak classes of {} exceed its live heap");
    require(usage.pinned().count() <= usage.live().count(),
            "{} has more blocks that pin pages than live ones");
    for (const double variance : {usage.live_variance(), usage.allocated_variance()}) {
      require(variance >= 0 && variance <= kMaxVariance,
              "{} has an impossible variance");  // or NaN
    }
  }

  void check_timeline(const Process& process) {
    require(std::ranges::is_sorted(process.timeline(), {}, &TimelineSpan::end_ns),
            "the timeline of {} runs backwards");
    __uint128_t spans = 0;
    __uint128_t bands = 0;
    for (const TimelineSpan& span : process.timeline()) {
      require(add_spacetime(span.byte_nanoseconds(), spans), "{} has an impossible spacetime");
      for (const TimelineSpan::Band& band : span.bands()) {
        require_stack(band.stack());
        require(add_spacetime(band.byte_nanoseconds(), bands), "{} has an impossible spacetime");
      }
    }
  }

  void check(const Process& process) {
    for (const Usage& usage : process.usage()) check(usage);
    for (const Refusal& refusal : process.refusals()) require_stack(refusal.stack());
    for (const MemoryError& error : process.error_check().errors()) {
      for (const uint32_t stack : stacks_of(error)) require_stack(stack);
    }
    const BlockGroups& groups = process.groups();
    for (const auto* list : {&groups.threads(), &groups.sizes(), &groups.ages()}) {
      for (const BlockGroup& group : *list) {
        check_figures(group.usage());
        require(!group.has_most() || group.least() <= group.most(),
                "a group of blocks of {} runs backwards");
      }
    }
    check_timeline(process);
    uint64_t last_end = 0;
    for (const Region& region : process.regions()) {
      require(last_end <= region.start() && region.start() <= region.end(),
              "the regions of {} overlap or are out of order");
      if (region.has_stack()) require_stack(region.stack());
      last_end = region.end();
    }
    const HeapWindow& heap = process.heap_window();
    require(heap.state() != HeapWindow::STATE_DATED || heap.start_ns() <= heap.end_ns(),
            "the heap window of {} runs backwards");
    require(std::ranges::is_sorted(process.growth().recent(), {}, &Growth::Point::time_ns),
            "the growth of {} runs backwards");
  }

  const Recording& recording_;
  Status status_;
  std::string_view noun_;
  int position_ = 0;
  std::vector<int> depths_;    // by frame, counting its inlined calls
  __uint128_t spacetime_ = 0;  // of all processes so far
};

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

Status validate(const Recording& recording) { return Validator(recording).run(); }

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
