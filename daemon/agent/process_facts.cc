#include "daemon/agent/process_facts.h"

#include <sys/utsname.h>

#include "base/clock.h"
#include "base/text.h"
#include "daemon/kernel/process.h"
#include "daemon/kernel/process_groups.h"

namespace alloctrace::agent {
namespace {

std::optional<model::Rss> rss_in(const kernel::ProcessStatus& status) {
  if (!status.anonymous_bytes) return std::nullopt;
  return model::Rss{*status.anonymous_bytes, status.file_bytes, status.swap_bytes};
}

}  // namespace

Result<proto::Process> read_facts(uint32_t pid, std::optional<model::Rss>* rss) {
  const auto process = static_cast<pid_t>(pid);
  const auto status = kernel::read_status(process);
  if (!status) return fail(status.error());
  if (rss != nullptr) *rss = rss_in(*status);
  proto::Process facts;
  facts.set_pid(pid);
  facts.set_parent_pid(static_cast<uint32_t>(status->parent_pid));
  facts.set_namespace_pid(static_cast<uint32_t>(status->namespace_pid));
  facts.set_name(status->name);
  facts.set_user(status->user);
  facts.set_executable(kernel::read_executable(process));
  for (std::string& argument : kernel::read_arguments(process))
    facts.add_arguments(std::move(argument));
  kernel::Placement placement = kernel::read_placement(process);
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

Result<model::Acquaintance> read_acquaintance(uint32_t pid) {
  model::Acquaintance process;
  auto facts = read_facts(pid, &process.rss);
  if (!facts) return fail(facts.error());
  process.facts = std::move(*facts);
  if (auto maps = kernel::read_maps(static_cast<pid_t>(pid)))
    process.extents = std::move(maps->all);
  return process;
}

std::optional<model::Survey> read_survey(uint32_t pid, model::ImageId image) {
  const uint64_t began_ns = monotonic_ns();
  auto sample = kernel::read_resident_sample(static_cast<pid_t>(pid), image);
  const auto status = kernel::read_status(static_cast<pid_t>(pid));
  const auto rss = status ? rss_in(*status) : std::nullopt;
  if (!sample || !rss) return std::nullopt;
  return model::Survey{began_ns, std::move(sample->pages), std::move(sample->skipped), *rss};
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

}  // namespace alloctrace::agent
