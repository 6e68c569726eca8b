#include "daemon/metrics/frame_names.h"

#include <string_view>

namespace alloctrace::daemon {
namespace {

// Past this it begins again.
constexpr size_t kMaxFramesKnown = 50'000;

}  // namespace

proto::Recording FrameNames::name(model::Snapshot& source, std::span<const uint32_t> stacks) {
  const proto::Recording& all = source.recording();
  model::Snapshot wanted;
  for (const uint32_t number : stacks) {
    proto::Stack& stack = *wanted.recording().add_stacks() = all.stacks(static_cast<int>(number));
    for (uint32_t& index : *stack.mutable_frames()) {
      const proto::Frame& frame = all.frames(static_cast<int>(index));
      index = wanted.add_frame(source.code()[frame.module()], frame.file_offset());
    }
  }
  learn(wanted);
  recall(wanted);
  absl::erase_if(modules_, [this](const auto& entry) {
    const bool gone = entry.second.code.expired();
    if (gone) frames_known_ -= entry.second.frames.size();
    return gone;
  });
  if (frames_known_ > kMaxFramesKnown) {
    modules_ = {};
    frames_known_ = 0;
  }
  return std::move(wanted.recording());
}

void FrameNames::learn(model::Snapshot& wanted) {
  std::vector<uint64_t> keys;
  for (const model::CodeRef& code : wanted.code()) keys.push_back(key_of_code(code));
  model::Snapshot unknown;
  for (const proto::Frame& frame : wanted.recording().frames()) {
    const auto& frames = modules_[keys[frame.module()]].frames;
    const auto known = frames.find(frame.file_offset());
    if (known != frames.end() && !may_be_named_later(known->second.frame)) continue;
    unknown.add_frame(wanted.code()[frame.module()], frame.file_offset());
  }
  if (unknown.code().empty()) return;

  keys.clear();
  for (const model::CodeRef& code : unknown.code()) keys.push_back(key_of_code(code));
  const proto::Recording named = namer_.name(std::move(unknown));
  for (size_t i = 0; i < keys.size(); ++i) {
    modules_[keys[i]].module = named.modules(static_cast<int>(i));
  }
  for (const proto::Frame& frame : named.frames()) {
    KnownFrame known{frame};
    known.frame.clear_locations();
    for (const proto::Location& location : frame.locations()) {
      known.locations.push_back({named.strings(static_cast<int>(location.function())),
                                 named.strings(static_cast<int>(location.file())),
                                 location.line()});
    }
    auto& frames = modules_[keys[frame.module()]].frames;
    if (frames.insert_or_assign(frame.file_offset(), std::move(known)).second) ++frames_known_;
  }
}

void FrameNames::recall(model::Snapshot& wanted) {
  proto::Recording& recording = wanted.recording();
  std::vector<const KnownModule*> modules;
  for (const model::CodeRef& code : wanted.code()) {
    proto::Module& module = *recording.mutable_modules(static_cast<int>(modules.size()));
    KnownModule& known = modules_.at(key_of_code(code));
    known.code = code;
    module = modules.emplace_back(&known)->module;
  }
  absl::flat_hash_map<std::string_view, uint32_t> numbers{{"", 0}};
  const auto intern = [&](const std::string& text) {
    const auto [entry, added] = numbers.try_emplace(text, numbers.size());
    if (added) recording.add_strings(text);
    return entry->second;
  };
  for (proto::Frame& frame : *recording.mutable_frames()) {
    const uint32_t module = frame.module();
    const KnownFrame& known = modules[module]->frames.at(frame.file_offset());
    (frame = known.frame).set_module(module);
    for (const KnownLocation& place : known.locations) {
      proto::Location& location = *frame.add_locations();
      location.set_function(intern(place.function));
      location.set_file(intern(place.file));
      location.set_line(place.line);
    }
  }
}

}  // namespace alloctrace::daemon
