#include "engine/symbolizer.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>

#include "base/in_root.h"
#include "base/text.h"
#include "engine/mapped_module.h"
#include "engine/probes/probe_plan.h"
#include "engine/runtimes/runtime_code.h"
#include "os/process.h"
#include "symbolizer/name_frames.h"

namespace alloctrace::engine {
namespace {

constexpr uint64_t kClockSlackNs = 20'000'000;  // file times and start times are in ticks
constexpr size_t kMaxPreparedFiles = 6;

// /tmp is open to all, and keeps the maps of earlier processes with the same PID.
UniqueFd open_perf_map(const PerfMapPlace& place, proto::Module& module) {
  if (!place.folder) return {};
  const std::string name = fmt::format("perf-{}.map", place.namespace_pid);
  UniqueFd map = os::reopen_regular_file(open_in_root(place.folder.get(), name, O_PATH).get());
  struct stat info {};
  if (!map || fstat(map.get(), &info) != 0) return {};
  if (info.st_uid != place.user && info.st_uid != 0) {
    module.set_problem(fmt::format("/tmp/{} belongs to another user", name));
    return {};
  }
  const auto identity = identify_file(map.get());
  if (!identity || identity->modified_ns + kClockSlackNs < place.started_unix_ns) {
    module.set_problem(fmt::format("/tmp/{} is older than the process", name));
    return {};
  }
  return map;
}

// What is known of one module before its names are looked up.
struct ModuleFacts {
  const symbolizer::ElfSummary* summary = nullptr;
  proto::Frame::Unnamed unnamed = proto::Frame::UNNAMED_UNSPECIFIED;
  symbolizer::ModuleSource source;
  UniqueFd perf_map;
};

ModuleFacts read_file_module(MappedModule& code, const Result<symbolizer::ElfSummary>& summary,
                             proto::Module& module) {
  ModuleFacts reading;
  if (!summary) {
    module.set_problem(printable(summary.error().message));
    reading.unnamed = !code.file ? code.absence
                      : summary.error().kind == ErrorKind::kInvalid
                          ? proto::Frame::UNNAMED_FILE_DAMAGED
                          : proto::Frame::UNNAMED_WORKER_FAILED;
    return reading;
  }
  reading.summary = &*summary;
  module.set_build_id(summary->build_id);
  if (code.root) reading.source.root_fd = code.root->get();
  if (code.is_intact()) {
    reading.source.held = &code.file;
  } else {
    module.set_problem(kChangedSinceMapped);
    reading.unnamed = proto::Frame::UNNAMED_FILE_DAMAGED;
  }
  return reading;
}

void describe_runtime(const MappedModule& code, proto::Module& module) {
  module.set_runtime_problem(printable(code.runtime_problem()));
  if (code.has_runtime())
    module.set_runtime(symbolizer::runtime_module_of(code.runtime)->name_of(code.runtime));
}

// Nothing tells whether generated code keeps a frame pointer, unless its runtime is known.
void mark_guessed_stacks(std::vector<bool> may_skip, proto::Recording& recording) {
  for (int i = 0; i < recording.frames_size(); ++i) {
    const proto::Module& module = recording.modules(static_cast<int>(recording.frames(i).module()));
    if (module.kind() == proto::Module::KIND_ANONYMOUS) may_skip[i] = true;
  }
  if (std::ranges::count(may_skip, true) == 0) return;
  for (proto::Stack& stack : *recording.mutable_stacks()) {
    if (stack.end() == proto::Stack::END_ROOT &&
        std::ranges::any_of(stack.frames(),
                            [&](uint32_t frame) -> bool { return may_skip[frame]; }))
      stack.set_end(proto::Stack::END_NO_RULE);
  }
}

}  // namespace

Symbolizer::Symbolizer(const EngineOptions& options)
    : options_(options), symbols_(allocator_symbols(options)) {}

proto::Recording Symbolizer::name(model::Snapshot snapshot) {
  const std::lock_guard lock(mutex_);
  if (!worker_) worker_ = std::make_unique<symbolizer::Worker>();
  proto::Recording& recording = snapshot.recording();
  used_ = true;

  std::vector<ModuleFacts> readings(snapshot.code().size());
  std::vector<symbolizer::ModuleSource> sources;
  for (size_t i = 0; i < readings.size(); ++i) {
    proto::Module& module = *recording.mutable_modules(static_cast<int>(i));
    const ModuleRef code = module_of(snapshot.code()[i]);
    if (code) describe_runtime(*code, module);
    if (module.kind() == proto::Module::KIND_FILE) {
      readings[i] = read_file_module(*code, code->summary(*worker_, symbols_), module);
      if (packages_.contains(code->key)) module.set_package(packages_.at(code->key));
    } else if (module.kind() == proto::Module::KIND_ANONYMOUS) {
      readings[i].perf_map = open_perf_map(code->perf_map, module);
      readings[i].source.fd = readings[i].perf_map.get();
    }
    sources.push_back(readings[i].source);
  }

  for (proto::Frame& frame : *recording.mutable_frames()) {
    const ModuleFacts& reading = readings[frame.module()];
    frame.set_unnamed(reading.unnamed);
    if (reading.summary == nullptr) continue;
    const auto address =
        symbolizer::to_elf_address(reading.summary->segments, {frame.file_offset()});
    if (address) frame.set_elf_address(address->value);
  }
  mark_guessed_stacks(RuntimeCode::name_frames(snapshot.code(), recording), recording);
  symbolizer::name_frames(recording, sources, options_.debug_search, *worker_);
  // The worker's cache keeps the files mapped.
  if (std::ranges::any_of(snapshot.code(), [](const model::CodeRef& code) {
        return code && module_of(code)->release_promptly;
      })) {
    worker_.reset();
  }
  return std::move(recording);
}

void Symbolizer::prepare(const ModuleRef& module, FileOffset offset) {
  if (prepared_.size() == kMaxPreparedFiles || std::ranges::count(prepared_, module->key) != 0)
    return;
  prepared_.push_back(module->key);
  if (!preparer_) preparer_.emplace("names", kMaxPreparedFiles);
  preparer_->post([this, module, offset] {
    model::Snapshot one_frame;
    one_frame.add_frame(module, offset.value);
    const proto::Recording named = name(std::move(one_frame));
    const std::lock_guard lock(mutex_);
    packages_[module->key] = named.modules(0).package();
  });
}

void Symbolizer::rest_if_unused() {
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (lock && !std::exchange(used_, false)) worker_.reset();
}

}  // namespace alloctrace::engine
