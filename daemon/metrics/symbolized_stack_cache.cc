#include "daemon/metrics/symbolized_stack_cache.h"

#include <absl/hash/hash.h>

#include <algorithm>

#include "base/text.h"
#include "daemon/metrics/frame_names.h"
#include "report/display_stacks.h"
#include "report/function_names.h"
#include "report/pprof_addresses.h"

namespace alloctrace::daemon {
namespace {

constexpr uint64_t kRenamingPeriodNs = uint64_t{300} * 1'000'000'000;
constexpr size_t kSiteColumns = 120;

using FrameRef = std::shared_ptr<const NamedFrame>;

FrameRef marker_frame(std::string_view name) {
  static const auto kModule = std::make_shared<const NamedModule>(NamedModule{
      .path = "[alloctrace]", .start = report::pprof_mapping_start("[alloctrace]", "")});
  return std::make_shared<const NamedFrame>(
      NamedFrame{kModule, kModule->start + report::pprof_offset(name), {{std::string(name)}}});
}

// The offsets in any other kind of module are runtime addresses.
bool has_lasting_offsets(const proto::Module& module) {
  return module.kind() == proto::Module::KIND_FILE || module.kind() == proto::Module::KIND_VDSO;
}

// What `make` gives, unless an equal one is still in use.
template <class T, class Make>
std::shared_ptr<const T> share(std::weak_ptr<const T>& known, const Make& make) {
  std::shared_ptr<const T> shared = known.lock();
  if (!shared) known = shared = std::make_shared<const T>(make());
  return shared;
}

// The frame that begins with the display frame `first`.
NamedFrame frame_from(const report::DisplayStacks& stacks, uint32_t first,
                      const proto::Recording& named, std::shared_ptr<const NamedModule> module) {
  const uint32_t index = stacks.frame(first).frame;
  const proto::Frame& recorded = named.frames(static_cast<int>(index));
  const bool lasting = has_lasting_offsets(named.modules(static_cast<int>(recorded.module())));
  NamedFrame frame{std::move(module)};
  for (uint32_t i = first;; ++i) {
    const report::DisplayFrame& shown = stacks.frame(i);
    frame.calls.push_back({std::string(shown.named || lasting ? shown.name : frame.module->path),
                           std::string(shown.file), shown.line});
    if (!shown.inlined) break;
  }
  const uint32_t left_out = report::calls_inlined_into(stacks, first);
  frame.address =
      frame.module->start + (lasting ? report::pprof_offset(recorded.file_offset(), left_out)
                                     : report::pprof_offset(frame.calls.front().function));
  return frame;
}

std::string site_name(std::string_view function) {
  return report::shorten(report::without_signature(function), kSiteColumns);
}

std::string site_of(const std::vector<FrameRef>& frames) {
  for (const FrameRef& frame : frames) {
    if (report::is_runtime_module(base_name(frame->module->path))) continue;
    for (const NamedFrame::Call& call : frame->calls) {
      if (call.function == report::kTruncated || report::is_standard_library(call.function))
        continue;
      return site_name(call.function);
    }
  }
  return site_name(frames.front()->calls.front().function);
}

StackRef stack_of(std::vector<FrameRef> frames) {
  uint64_t key = 0;
  for (const FrameRef& frame : frames) key = absl::HashOf(key, frame->address);
  std::string site = site_of(frames);
  return std::make_shared<const NamedStack>(NamedStack{std::move(frames), key, std::move(site)});
}

}  // namespace

StackRef marker_stack(std::string_view name) { return stack_of({marker_frame(name)}); }

SymbolizedStackCache::Wanted SymbolizedStackCache::turn_to(const MetricsSnapshot& reading,
                                                           uint64_t now_ns) {
  ++turn_;
  Wanted wanted;
  for (const ProcessMetrics& process : reading.processes) {
    for (const StackMetrics& stack : process.stacks) {
      if (stack.key == StackMetrics::kNotKept) continue;
      Entry& entry = entries_[stack.key];
      if (std::exchange(entry.turn, turn_) == turn_ || entry.retry_ns > now_ns) continue;
      wanted.numbers.push_back(stack.number);
      wanted.keys.push_back(stack.key);
    }
  }
  absl::erase_if(entries_, [this](const auto& entry) { return entry.second.turn != turn_; });
  if (frames_.size() > 2 * frames_after_sweep_) {
    const auto unused = [](const auto& entry) { return entry.second.expired(); };
    absl::erase_if(frames_, unused);
    absl::erase_if(modules_, unused);
    frames_after_sweep_ = frames_.size();
  }
  return wanted;
}

void SymbolizedStackCache::enter(const Wanted& wanted, const proto::Recording& named,
                                 uint64_t now_ns) {
  static const FrameRef kTruncatedFrame = marker_frame(report::kTruncated);
  std::vector<std::shared_ptr<const NamedModule>> modules;
  for (const proto::Module& module : named.modules()) {
    const uint64_t key = absl::HashOf(module.path(), module.build_id(), module.names());
    modules.push_back(share(modules_[key], [&] {
      return NamedModule{module.path(), module.build_id(), module.names(),
                         report::pprof_mapping_start(module.path(), module.build_id())};
    }));
  }

  const report::DisplayStacks stacks(named, {});
  std::vector<FrameRef> made(stacks.frame_count());
  const auto frame_at = [&](uint32_t first, const proto::Frame& recorded) -> const FrameRef& {
    if (made[first]) return made[first];
    NamedFrame frame = frame_from(stacks, first, named, modules[recorded.module()]);
    auto& known = frames_[absl::HashOf(frame.module.get(), frame.address, frame.calls[0].function)];
    return made[first] = share(known, [&] { return std::move(frame); });
  };
  for (uint32_t number = 0; number < wanted.keys.size(); ++number) {
    const report::DisplayStack shown = stacks.stack(number);
    Entry& entry = entries_[wanted.keys[number]];
    entry.retry_ns = UINT64_MAX;
    std::vector<FrameRef> frames;
    frames.reserve(shown.frames.size() + (shown.truncated ? 1 : 0));
    bool continues = false;
    for (const uint32_t index : shown.frames) {
      const proto::Frame& recorded = named.frames(static_cast<int>(stacks.frame(index).frame));
      if (may_be_named_later(recorded)) entry.retry_ns = now_ns + kRenamingPeriodNs;
      if (!continues) frames.push_back(frame_at(index, recorded));
      continues = stacks.frame(index).inlined;
    }
    if (shown.truncated) frames.push_back(kTruncatedFrame);
    entry.stack = stack_of(std::move(frames));
  }
}

}  // namespace alloctrace::daemon
