#include "engine/probes/probe_catalog.h"

#include "base/text.h"

namespace alloctrace::engine {

ProbeCatalog::ProbeCatalog(EventSource& source, const EngineOptions& options)
    : source_(source),
      options_(options),
      symbols_(allocator_symbols(options)),
      remover_("probe-removal", SIZE_MAX) {
  static_cast<void>(worker_.start());
}

ProbeCatalog::~ProbeCatalog() {
  remover_.run([] {});
}

const Result<symbolizer::ElfSummary>& ProbeCatalog::summary_of(MappedModule& module) {
  const std::lock_guard lock(worker_mutex_);
  return module.summary(worker_, symbols_);
}

ProbePlan ProbeCatalog::plan(MappedModule& module, ProbeKinds kinds) {
  if (!module.file) return {};
  const auto& summary = summary_of(module);
  return summary ? plan_probes(*summary, module.path, options_, kinds) : ProbePlan();
}

bool ProbeCatalog::needs_ptrace(MappedModule& module) {
  const auto& summary = summary_of(module);
  return summary && summary->needs_ptrace;
}

Result<FileProbesRef> ProbeCatalog::define(const ModuleRef& module, ProbeKinds kinds,
                                           const ProbePlan& plan) {
  if (plan.probes.empty()) return nullptr;
  const std::lock_guard lock(defined_mutex_);
  std::erase_if(defined_, [](const auto& entry) { return entry.second.expired(); });
  auto& known = defined_[{module.get(), kinds}];
  // Offsets from one version of a file would corrupt the instructions of another.
  if (!module->is_intact()) return fail(Error{ErrorKind::kInvalid, kChangedSinceMapped});
  if (FileProbesRef probes = known.lock()) return probes;

  const auto breakpoints = std::make_shared<Breakpoints>(
      Breakpoints{portable_file_key(module->identity.inode, module->identity.bytes, 0),
                  std::string(base_name(module->path)), summary_of(*module)->segments,
                  kinds == ProbeKinds::kHeap});
  const UniqueFd file = module->file.open();
  for (const Probe& probe : plan.probes) {
    if (pread(file.get(), &breakpoints->original_bytes[probe.offset], 1,
              static_cast<off_t>(probe.offset.value)) != 1) {
      return fail(Error{ErrorKind::kInvalid, kChangedSinceMapped});
    }
  }
  auto set = source_.define_probes(*module, plan.probes);
  if (!set) return fail(set.error());
  FileProbesRef probes(new FileProbes{module, kinds, plan.in_program, breakpoints, std::move(*set)},
                       [this](FileProbes* unused) { remover_.post([unused] { delete unused; }); });
  known = probes;
  const std::lock_guard listing(breakpoints_mutex_);
  std::erase_if(breakpoints_, [](const auto& other) { return other.expired(); });
  breakpoints_.push_back(breakpoints);
  return probes;
}

std::vector<std::shared_ptr<const Breakpoints>> ProbeCatalog::breakpoints() {
  std::vector<std::shared_ptr<const Breakpoints>> all;
  const std::lock_guard lock(breakpoints_mutex_);
  for (const auto& listed : breakpoints_) {
    if (auto alive = listed.lock()) all.push_back(std::move(alive));
  }
  return all;
}

}  // namespace alloctrace::engine
