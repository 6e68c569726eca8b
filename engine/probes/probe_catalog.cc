#include "engine/probes/probe_catalog.h"

#include "base/text.h"
#include "os/process.h"
#include "sources/ebpf/probe_links.h"

namespace alloctrace::engine {

ProbeCatalog::ProbeCatalog(const ebpf::Programs& programs, ebpf::Tracefs& tracefs,
                           const EngineOptions& options)
    : programs_(programs),
      tracefs_(tracefs),
      options_(options),
      symbols_(allocator_symbols(options)) {
  static_cast<void>(worker_.start());
}

ProbePlan ProbeCatalog::plan(MappedModule& code, ProbeKinds kinds) {
  if (!code.file) return {};
  const std::lock_guard lock(worker_mutex_);
  const auto& summary = code.summary(worker_, symbols_);
  return summary ? plan_probes(*summary, code.path, options_, kinds) : ProbePlan();
}

Result<ProbeCatalog::SetRef> ProbeCatalog::set_for(const ModuleRef& code, ProbeKinds kinds) {
  // Offsets from one version of a file would corrupt the instructions of another.
  if (!code->is_intact()) return fail(Error{ErrorKind::kInvalid, kChangedSinceMapped});
  const std::lock_guard lock(sets_mutex_);
  std::erase_if(sets_, [](const auto& entry) { return entry.second.expired(); });
  auto& known = sets_[{code.get(), kinds}];
  if (SetRef set = known.lock()) return set;
  auto created =
      ebpf::ProbeSet::create(programs_, tracefs_, code->file.get(), plan(*code, kinds).probes);
  if (!created) return fail(created.error());
  // The set holds the code, so that its address is no other code's while it is a key here.
  const auto both = std::make_shared<std::pair<ModuleRef, std::unique_ptr<ebpf::ProbeSet>>>(
      code, std::move(*created));
  SetRef set(both, both->second.get());
  known = set;
  return set;
}

Result<std::vector<UniqueFd>> ProbeCatalog::link(MappedModule& code, ProbeKinds kinds, pid_t pid) {
  if (!options_.probes_by_link || !options_.return_probes || kinds == ProbeKinds::kSampler ||
      !code.is_intact()) {
    return fail(ErrorKind::kUnsupported, "these probes need trace events");
  }
  auto links = ebpf::link_probes(programs_, code.file.get(), pid, plan(code, kinds).probes);
  // The kernel finds the process's memory through its main thread.
  if (os::thread_with_memory(pid) != pid) {
    return fail(ErrorKind::kUnsupported, "the main thread has exited");
  }
  return links;
}

}  // namespace alloctrace::engine
