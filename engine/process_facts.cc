#include "engine/process_facts.h"

#include <sys/utsname.h>

#include "base/text.h"
#include "os/cgroups.h"

namespace alloctrace::engine {

std::optional<model::Rss> rss_in(const os::ProcessStatus& status) {
  if (!status.anonymous_bytes) return std::nullopt;
  return model::Rss{*status.anonymous_bytes, status.file_bytes, status.swap_bytes};
}

Result<proto::Process> read_facts(uint32_t pid, std::optional<model::Rss>* rss) {
  const auto process = static_cast<pid_t>(pid);
  const auto status = os::read_status(process);
  if (!status) return fail(status.error());
  if (rss != nullptr) *rss = rss_in(*status);
  proto::Process facts;
  facts.set_pid(pid);
  facts.set_parent_pid(static_cast<uint32_t>(status->parent_pid));
  facts.set_namespace_pid(static_cast<uint32_t>(status->namespace_pid));
  facts.set_name(status->name);
  facts.set_user(status->user);
  facts.set_executable(os::read_executable(process));
  for (std::string& argument : os::read_arguments(process))
    facts.add_arguments(std::move(argument));
  os::CgroupInfo placement = os::read_cgroup_info(process);
  facts.set_cgroup(std::move(placement.cgroup));
  facts.set_unit(std::move(placement.unit));
  facts.set_container(std::move(placement.container));
  return facts;
}

void refresh_facts(const proto::Process& fresh, proto::Process& known) {
  if (fresh.executable().empty()) return;  // it was on its way out
  known.clear_arguments();
  known.clear_unit();
  known.clear_container();
  known.MergeFrom(fresh);
}

Result<model::InitialProcessState> read_initial_state(uint32_t pid) {
  model::InitialProcessState process;
  auto facts = read_facts(pid, &process.rss);
  if (!facts) return fail(facts.error());
  process.facts = std::move(*facts);
  if (auto maps = os::read_maps(static_cast<pid_t>(pid))) process.extents = std::move(maps->all);
  return process;
}

void describe_tracer(const EngineOptions& options, proto::Recording& recording) {
  recording.set_producer("alloctrace " ALLOCTRACE_VERSION);
  utsname system{};
  uname(&system);
  recording.set_host_name(printable(system.nodename));
  recording.set_kernel_release(printable(system.release));
  recording.set_mapping_source(options.mapping_source == MappingSource::kSyscalls
                                   ? proto::Recording::MAPPING_SOURCE_SYSCALLS
                                   : proto::Recording::MAPPING_SOURCE_LIBC);
}

}  // namespace alloctrace::engine
