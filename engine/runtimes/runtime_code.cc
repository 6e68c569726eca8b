#include "engine/runtimes/runtime_code.h"

#include <absl/hash/hash.h>

#include "base/text.h"

namespace alloctrace::engine {
namespace {

constexpr size_t kMaxRuntimeCodeBytes = size_t{32} << 20;

uint64_t next_first_address() {
  static std::atomic<uint64_t> modules = 0;
  return model::kRuntimeFrames + modules++ * model::kFramesInRuntimeCode;
}

}  // namespace

RuntimeCode::RuntimeCode(std::string language, UnwindTableStore& store)
    : MappedModule(proto::Module::KIND_RUNTIME, std::move(language), store),
      first_address_(next_first_address()) {
  key = absl::HashOf(first_address_);
}

void RuntimeCode::set_names(uint32_t index, const std::vector<symbolizer::SourceFrame>& calls) {
  const std::lock_guard lock(mutex_);
  if (bytes_ > kMaxRuntimeCodeBytes) return;
  const auto intern = [&](std::string_view text) {
    const auto [entry, added] =
        texts_.insert(printable(text.substr(0, symbolizer::kMaxSourceNameBytes)));
    if (added) bytes_ += entry->size();
    return &*entry;
  };
  if (index >= frames_.size()) frames_.resize(index + 1);
  frames_[index].clear();
  for (const auto& call :
       std::span(calls).first(std::min(calls.size(), symbolizer::kMaxInlinedCalls)))
    frames_[index].push_back(
        {intern(call.function), intern(call.file), call.line, call.may_hide_calls});
  bytes_ += frames_[index].size() * sizeof(Call);
}

std::vector<bool> RuntimeCode::name_frames(const std::vector<model::CodeRef>& code,
                                           proto::Recording& recording) {
  absl::flat_hash_map<std::string_view, uint32_t> strings{{"", 0}};
  const auto intern = [&](const std::string* text) {
    const auto [entry, added] = strings.try_emplace(*text, recording.strings_size());
    if (added) recording.add_strings(*text);
    return entry->second;
  };
  std::vector<bool> may_hide_calls;
  for (proto::Frame& frame : *recording.mutable_frames()) {
    may_hide_calls.push_back(false);
    const model::CodeRef& holder = code[frame.module()];
    if (!holder || holder->kind != proto::Module::KIND_RUNTIME) continue;
    const auto& self = static_cast<const RuntimeCode&>(*holder);
    const std::lock_guard lock(self.mutex_);
    if (frame.file_offset() >= self.frames_.size()) continue;
    for (const Call& call : self.frames_[frame.file_offset()]) {
      proto::Location& location = *frame.add_locations();
      location.set_function(intern(call.function));
      location.set_file(intern(call.file));
      location.set_line(call.line);
      if (call.may_hide_calls) may_hide_calls.back() = true;
    }
  }
  return may_hide_calls;
}

}  // namespace alloctrace::engine
