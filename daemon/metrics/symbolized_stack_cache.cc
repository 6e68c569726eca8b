#include "daemon/metrics/symbolized_stack_cache.h"

#include <absl/hash/hash.h>

#include "base/text.h"
#include "report/function_names.h"

namespace alloctrace::daemon {
namespace {

constexpr uint64_t kRetryPeriodNs = uint64_t{300} * 1'000'000'000;
constexpr size_t kSiteColumns = 120;
constexpr size_t kMaxSymbolizedFrames = 50'000;  // past this, all are forgotten

using FrameRef = std::shared_ptr<const NamedFrame>;
using StringTable = google::protobuf::RepeatedPtrField<std::string>;

// Whether a later try could name it: a perf map grows, and a worker may have been short of time.
bool may_be_named_later(const proto::Frame& frame) {
  return frame.unnamed() == proto::Frame::UNNAMED_GENERATED_CODE ||
         frame.unnamed() == proto::Frame::UNNAMED_RUNTIME_OBJECT ||
         frame.unnamed() == proto::Frame::UNNAMED_WORKER_FAILED;
}

// Makes the frame refer to copies of its strings, which are added to `to`.
void copy_strings(proto::Frame& frame, const StringTable& from, StringTable& to) {
  const auto copy = [&](uint32_t index) {
    *to.Add() = from[static_cast<int>(index)];
    return to.size() - 1;
  };
  for (proto::Location& location : *frame.mutable_locations()) {
    location.set_function(copy(location.function()));
    location.set_file(copy(location.file()));
  }
}

FrameRef make_frame(report::PprofLocation location, std::shared_ptr<const proto::Module> module) {
  location.module = module.get();
  const uint64_t address = report::pprof_mapping_start(*module) + location.offset;
  NamedFrame frame{std::move(location), address, std::move(module)};
  for (report::DisplayFrame& call : frame.location.calls) {
    call.name = frame.names.emplace_front(call.name);
    call.file = frame.names.emplace_front(call.file);
  }
  return std::make_shared<const NamedFrame>(std::move(frame));
}

FrameRef marker_frame(std::string_view name) {
  static const auto kModule = [] {
    auto module = std::make_shared<proto::Module>();
    module->set_path("[alloctrace]");
    return module;
  }();
  return make_frame({.offset = report::pprof_offset(name), .calls = {{.name = name}}}, kModule);
}

// Outside files and the vDSO, offsets are runtime addresses, so the name must identify the frame.
report::PprofLocation without_runtime_addresses(report::PprofLocation location) {
  const proto::Module::Kind kind = location.module->kind();
  if (kind == proto::Module::KIND_FILE || kind == proto::Module::KIND_VDSO) return location;
  for (report::DisplayFrame& call : location.calls) {
    if (!call.named) call.name = location.module->path();
  }
  std::string identity;
  for (const report::DisplayFrame& call : location.calls) {
    identity += call.is_managed ? fmt::format("{} {}:{};", call.name, call.file, call.line) : "";
  }
  location.offset = report::pprof_offset(identity.empty() ? location.calls.front().name : identity);
  return location;
}

std::string_view site_of(const std::vector<FrameRef>& frames) {
  for (const FrameRef& frame : frames) {
    for (const report::DisplayFrame& call : frame->location.calls) {
      if (call.is_managed && !report::is_managed_standard_library(call.name, call.file))
        return call.name;
    }
  }
  for (const FrameRef& frame : frames) {
    if (report::is_runtime_module(base_name(frame->module->path()))) continue;
    for (const report::DisplayFrame& call : frame->location.calls) {
      if (!report::is_standard_library(call.name)) return call.name;
    }
  }
  return frames.empty() ? report::kTruncated : frames.front()->location.calls.front().name;
}

StackRef make_stack(std::vector<FrameRef> frames, bool truncated) {
  static const FrameRef kTruncatedFrame = marker_frame(report::kTruncated);
  std::string site =
      report::shorten_distinctly(report::without_signature(site_of(frames)), kSiteColumns);
  if (truncated) frames.push_back(kTruncatedFrame);
  uint64_t key = 0;
  for (const FrameRef& frame : frames) key = absl::HashOf(key, frame->address);
  return std::make_shared<const NamedStack>(NamedStack{std::move(frames), key, std::move(site)});
}

// What `make` gives, unless an equal one is still in use.
template <class T>
std::shared_ptr<const T> share(std::weak_ptr<const T>& known, const auto& make) {
  std::shared_ptr<const T> shared = known.lock();
  if (!shared) known = shared = make();
  return shared;
}

}  // namespace

StackRef marker_stack(std::string_view name) { return make_stack({marker_frame(name)}, false); }

void SymbolizedStackCache::update(const MetricsSnapshot& snapshot, uint64_t now_ns,
                                  const Symbolize& symbolize) {
  ++generation_;
  model::Snapshot wanted;
  std::vector<uint64_t> keys;  // of its stacks
  for (const ProcessMetrics& process : snapshot.processes) {
    for (const StackMetrics& stack : process.stacks) {
      if (stack.key == StackMetrics::kNotKept) continue;
      Entry& entry = stacks_[stack.key];
      if (std::exchange(entry.generation, generation_) == generation_) continue;
      if (entry.retry_ns > now_ns) continue;
      keys.push_back(stack.key);
      const proto::Recording& all = snapshot.frames->recording();
      proto::Stack& copy = *wanted.recording().add_stacks() =
          all.stacks(static_cast<int>(stack.number));
      for (uint32_t& index : *copy.mutable_frames()) {
        const proto::Frame& frame = all.frames(static_cast<int>(index));
        index = wanted.add_frame(snapshot.frames->code()[frame.module()], frame.file_offset());
      }
    }
  }
  if (!keys.empty()) {
    name_frames(wanted, symbolize);
    add_stacks(keys, wanted.recording(), now_ns);
  }
  sweep();
}

void SymbolizedStackCache::name_frames(model::Snapshot& wanted, const Symbolize& symbolize) {
  proto::Recording& recording = wanted.recording();
  model::Snapshot unknown;
  for (const proto::Frame& frame : recording.frames()) {
    const model::CodeRef& code = wanted.code()[frame.module()];
    const auto& frames = symbols_[key_of_code(code)].frames;
    const auto known = frames.find(frame.file_offset());
    if (known == frames.end() || may_be_named_later(known->second)) {
      unknown.add_frame(code, frame.file_offset());
    }
  }
  if (const std::vector<model::CodeRef> code = unknown.code(); !code.empty()) {
    const proto::Recording named = symbolize(std::move(unknown));
    for (int i = 0; i < named.modules_size(); ++i) {
      symbols_.at(key_of_code(code[i])).module = named.modules(i);
    }
    for (const proto::Frame& frame : named.frames()) {
      Symbols& symbols = symbols_.at(key_of_code(code[frame.module()]));
      copy_strings(symbols.frames[frame.file_offset()] = frame, named.strings(), symbols.strings);
    }
  }

  for (int i = 0; i < recording.modules_size(); ++i) {
    Symbols& symbols = symbols_.at(key_of_code(wanted.code()[i]));
    symbols.code = wanted.code()[i];
    *recording.mutable_modules(i) = symbols.module;
  }
  for (proto::Frame& frame : *recording.mutable_frames()) {
    const uint32_t module = frame.module();
    const Symbols& symbols = symbols_.at(key_of_code(wanted.code()[module]));
    (frame = symbols.frames.at(frame.file_offset())).set_module(module);
    copy_strings(frame, symbols.strings, *recording.mutable_strings());
  }
}

void SymbolizedStackCache::add_stacks(const std::vector<uint64_t>& keys,
                                      const proto::Recording& named, uint64_t now_ns) {
  const report::DisplayStacks stacks(named, {});
  const auto shared_frame = [&](uint32_t first) {
    const auto location = without_runtime_addresses(report::pprof_location(stacks, first));
    const proto::Module& of = *location.module;
    const auto module = share(modules_[absl::HashOf(of.path(), of.build_id(), of.names())],
                              [&] { return std::make_shared<const proto::Module>(of); });
    return share(frames_[absl::HashOf(module.get(), location.offset, location.calls[0].name)],
                 [&] { return make_frame(location, module); });
  };
  std::vector<FrameRef> made(stacks.frame_count());
  for (uint32_t number = 0; number < keys.size(); ++number) {
    const report::DisplayStack shown = stacks.stack(number);
    Entry& entry = stacks_[keys[number]];
    entry.retry_ns = UINT64_MAX;
    std::vector<FrameRef> frames;
    frames.reserve(shown.frames.size() + (shown.truncated ? 1 : 0));
    for_each_location(stacks, shown, [&](uint32_t first) {
      if (may_be_named_later(stacks.recorded(stacks.frame(first)))) {
        entry.retry_ns = now_ns + kRetryPeriodNs;
      }
      if (!made[first]) made[first] = shared_frame(first);
      frames.push_back(made[first]);
    });
    entry.stack = make_stack(std::move(frames), shown.truncated);
  }
}

void SymbolizedStackCache::sweep() {
  absl::erase_if(stacks_,
                 [this](const auto& entry) { return entry.second.generation != generation_; });
  absl::erase_if(symbols_, [](const auto& entry) { return entry.second.code.expired(); });
  size_t symbolized = 0;
  for (const auto& [key, symbols] : symbols_) symbolized += symbols.frames.size();
  if (symbolized > kMaxSymbolizedFrames) symbols_ = {};
  if (frames_.size() <= 2 * frames_after_sweep_) return;
  const auto unused = [](const auto& entry) { return entry.second.expired(); };
  absl::erase_if(frames_, unused);
  absl::erase_if(modules_, unused);
  frames_after_sweep_ = frames_.size();
}

}  // namespace alloctrace::daemon
