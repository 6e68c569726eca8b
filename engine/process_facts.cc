#include "engine/process_facts.h"

#include <sys/utsname.h>

#include "abi/preload.h"
#include "base/text.h"
#include "os/cgroups.h"
#include "os/containers/containers.h"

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
  set_container(os::find_container(process, placement.container), facts);
  return facts;
}

void refresh_facts(const proto::Process& fresh, proto::Process& known) {
  if (fresh.executable().empty()) return;  // it was on its way out
  known.clear_arguments();
  known.clear_unit();
  set_container({}, known);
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

std::vector<AddressRange> read_writable_memory(pid_t pid) {
  auto maps = os::read_maps(pid);
  if (!maps || maps->all.empty()) return {{{0}, {kAddressLimit}}};
  return std::move(maps->private_writable);
}

bool has_more_filters_than_tracer(pid_t pid) {
  const auto count = [](pid_t process) {
    return count_seccomp_filters(os::read_proc_file(process, "status").c_str());
  };
  static const unsigned kOurs = count(getpid());
  return count(pid) > kOurs;
}

// prlimit would need a capability for another user's process, which its /proc files do not.
proto::Refusal::Circumstances read_memory_limits(uint32_t pid) {
  const auto process = static_cast<pid_t>(pid);
  const std::string status = os::read_proc_file(os::thread_with_memory(process), "status");
  const std::string table = os::read_proc_file(process, "limits");
  const auto soft_limit = [&](std::string_view name) {
    const size_t line = table.find(name);
    const std::string_view value =
        line == std::string::npos
            ? "u"
            : os::trim_start(std::string_view(table).substr(line + name.size()));
    return value.starts_with('u') ? UINT64_MAX : os::to_number(value);
  };
  proto::Refusal::Circumstances limits;
  limits.set_address_space_bytes(os::Fields(status).bytes("VmSize"));
  limits.set_address_space_limit(soft_limit("Max address space"));
  limits.set_data_bytes(os::Fields(status).bytes("VmData"));
  limits.set_data_limit(soft_limit("Max data size"));
  limits.set_highest_address(kDefaultAddressLimit - kPageBytes);
  static_cast<void>(os::read_maps_entries(process, [&](const os::MapsEntry& entry) {
    if (entry.path != "[vsyscall]") limits.set_mappings(limits.mappings() + 1);
  }));
  return limits;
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
  if (options.bpf_problem.empty()) return;
  recording.set_mapping_source(proto::Recording::MAPPING_SOURCE_NONE);
  recording.set_resident_sample_pages(0);
  recording.set_bpf_problem(options.bpf_problem);
}

}  // namespace alloctrace::engine
