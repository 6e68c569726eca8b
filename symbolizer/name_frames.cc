#include "symbolizer/name_frames.h"

#include <sys/stat.h>

#include <algorithm>
#include <map>
#include <optional>
#include <unordered_map>

#include "proto/validation.h"
#include "symbolizer/names/module_lookup.h"
#include "symbolizer/names/packages.h"

namespace alloctrace::symbolizer {
namespace {

using names::ModuleAnswer;
using proto::Frame;
using proto::Module;

class StringTable {
 public:
  explicit StringTable(proto::Recording& recording) : recording_(recording) {
    if (recording.strings().empty()) recording.add_strings();
    for (int i = 0; i < recording.strings_size(); ++i) indexes_.emplace(recording.strings(i), i);
  }

  uint32_t intern(const std::string& text) {
    if (const auto found = indexes_.find(text); found != indexes_.end()) return found->second;
    const int index = recording_.strings_size();
    recording_.add_strings(text);
    indexes_.emplace(recording_.strings(index), index);
    return index;
  }

 private:
  proto::Recording& recording_;
  std::unordered_map<std::string_view, uint32_t> indexes_;  // protobuf never moves the strings
};

int quality(Module::Names names) {
  switch (names) {
    case Module::NAMES_EXPORTED_SYMBOLS: return 1;
    case Module::NAMES_SYMBOL_TABLE:
    case Module::NAMES_PERF_MAP: return 2;
    case Module::NAMES_DWARF:
    case Module::NAMES_GO_TABLE: return 3;
    default: return 0;
  }
}

// Nothing for a frame that cannot be looked up.
std::optional<uint64_t> lookup_address(const Frame& frame, const Module& module,
                                       ModuleSource source) {
  if (module.kind() == Module::KIND_ANONYMOUS) {
    return source.fd >= 0 ? std::optional(frame.file_offset()) : std::nullopt;
  }
  if (module.kind() == Module::KIND_UNKNOWN || !frame.has_elf_address()) return std::nullopt;
  return frame.elf_address();
}

// Why a frame that could not be looked up has no name.
Frame::Unnamed reason_without_lookup(const Module& module, ModuleSource source) {
  switch (module.kind()) {
    case Module::KIND_ANONYMOUS: return Frame::UNNAMED_GENERATED_CODE;
    case Module::KIND_RUNTIME: return Frame::UNNAMED_RUNTIME_OBJECT;
    case Module::KIND_VDSO: return Frame::UNNAMED_NO_SYMBOL;
    case Module::KIND_FILE:
      return source.fd >= 0 ? Frame::UNNAMED_FILE_DAMAGED : Frame::UNNAMED_FILE_UNAVAILABLE;
    default: return Frame::UNNAMED_NO_MAPPING;
  }
}

void give_reason(Frame& frame, Frame::Unnamed reason) {
  if (frame.locations().empty() && frame.unnamed() == Frame::UNNAMED_UNSPECIFIED) {
    frame.set_unnamed(reason);
  }
}

// Lines count first, then inlined calls, then the kind of source.
bool improves(const std::vector<ModuleAnswer::Place>& chain, const Frame& frame,
              bool is_better_source) {
  if (chain.empty() || frame.locations().empty()) return !chain.empty();
  const std::pair offered{chain[0].line != 0, chain.size()};
  const std::pair present{frame.locations(0).line() != 0, size_t{0} + frame.locations_size()};
  return offered > present || (offered == present && is_better_source);
}

void name_module(Module& module, ModuleSource source, const std::vector<Frame*>& frames,
                 names::ModuleLookup& lookup, StringTable& strings) {
  std::vector<std::pair<uint64_t, Frame*>> wanted;
  for (Frame* frame : frames) {
    if (const auto address = lookup_address(*frame, module, source)) {
      wanted.emplace_back(*address, frame);
    } else {
      give_reason(*frame, reason_without_lookup(module, source));
    }
  }
  if (wanted.empty()) return;
  std::ranges::sort(wanted);
  std::vector<uint64_t> addresses;
  addresses.reserve(wanted.size());
  for (const auto& [address, frame] : wanted) addresses.push_back(address);

  const ModuleAnswer answer = lookup.look_up(module, source, addresses);
  const int gain = quality(answer.names) - quality(module.names());
  bool has_improved = false;
  for (size_t i = 0; i < wanted.size(); ++i) {
    Frame& frame = *wanted[i].second;
    if (!improves(answer.chains[i], frame, gain > 0)) {
      if (answer.was_read && gain >= 0) frame.clear_unnamed();
      give_reason(frame,
                  module.kind() == Module::KIND_VDSO ? Frame::UNNAMED_NO_SYMBOL : answer.reason);
      continue;
    }
    has_improved = true;
    frame.clear_unnamed();
    frame.clear_locations();
    for (const ModuleAnswer::Place& place : answer.chains[i]) {
      proto::Location& location = *frame.add_locations();
      location.set_function(strings.intern(answer.strings[place.function]));
      location.set_file(strings.intern(answer.strings[place.file]));
      location.set_line(place.line);
      location.set_short_name(strings.intern(answer.strings[place.short_name]));
    }
  }

  if (gain > 0 || (gain == 0 && has_improved)) {
    module.set_names(answer.names);
    module.set_debug_file(answer.debug_file);
  } else if (answer.problem.empty() || quality(module.names()) == quality(Module::NAMES_DWARF) ||
             (answer.problem_is_routine && !module.problem().empty())) {
    return;
  }
  module.set_problem(answer.problem);
  module.set_problem_is_routine(answer.problem_is_routine);
}

// Only for files that were read here: a recording of another machine has other packages.
void add_packages(proto::Recording& recording, std::span<const ModuleSource> sources) {
  struct Root {
    int fd = -1;
    std::vector<Module*> modules;
    std::vector<std::string> paths;
  };
  std::map<std::pair<dev_t, ino_t>, Root> roots;
  for (int i = 0; i < recording.modules_size() && std::cmp_less(i, sources.size()); ++i) {
    Module& module = *recording.mutable_modules(i);
    if (module.kind() != Module::KIND_FILE || (sources[i].fd < 0 && sources[i].held == nullptr) ||
        !module.package().empty() || quality(module.names()) == quality(Module::NAMES_DWARF)) {
      continue;
    }
    struct stat info {};
    if (sources[i].root_fd >= 0 && fstat(sources[i].root_fd, &info) != 0) continue;
    Root& root = roots[{info.st_dev, info.st_ino}];
    root.fd = sources[i].root_fd;
    root.modules.push_back(&module);
    root.paths.push_back(module.path());
  }
  for (const auto& [identity, root] : roots) {
    const std::vector<std::string> packages = names::owning_packages(root.fd, root.paths);
    for (size_t i = 0; i < packages.size(); ++i) root.modules[i]->set_package(packages[i]);
  }
}

// Inlined calls can make a stack deeper than a recording may hold, and the whole would be refused.
void cut_deep_stacks(proto::Recording& recording) {
  for (proto::Stack& stack : *recording.mutable_stacks()) {
    size_t depth = 0;
    for (int kept = 0; kept < stack.frames_size(); ++kept) {
      depth += std::max(recording.frames(static_cast<int>(stack.frames(kept))).locations_size(), 1);
      if (depth <= proto::kMaxStackFrames) continue;
      stack.mutable_frames()->Truncate(kept);
      stack.set_allocator_frames(std::min<uint32_t>(stack.allocator_frames(), kept));
      stack.set_end(proto::Stack::END_DEPTH_LIMIT);
    }
  }
}

}  // namespace

void name_frames(proto::Recording& recording, std::span<const ModuleSource> sources,
                 const DebugSearch& search, Worker& worker) {
  std::vector<std::vector<Frame*>> frames_by_module(recording.modules_size());
  for (Frame& frame : *recording.mutable_frames()) {
    if (frame.module() < frames_by_module.size()) {
      frames_by_module[frame.module()].push_back(&frame);
    } else {
      give_reason(frame, Frame::UNNAMED_NO_MAPPING);
    }
  }
  StringTable strings(recording);
  names::ModuleLookup lookup(search, worker);
  for (size_t i = 0; i < frames_by_module.size(); ++i) {
    ModuleSource source = i < sources.size() ? sources[i] : ModuleSource{};
    const UniqueFd opened = source.held != nullptr ? source.held->open() : UniqueFd();
    if (opened) source.fd = opened.get();
    name_module(*recording.mutable_modules(static_cast<int>(i)), source, frames_by_module[i],
                lookup, strings);
  }
  add_packages(recording, sources);
  cut_deep_stacks(recording);
}

}  // namespace alloctrace::symbolizer
