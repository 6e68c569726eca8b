#include "daemon/agent/rules.h"

#include "base/deleted_path.h"
#include "base/process_selection.h"
#include "base/text.h"

namespace alloctrace::daemon {
namespace {

bool fits_executable(const Rule& rule, std::string_view path) {
  if (!rule.executable || rule.linked_executable == path) return true;
  const bool by_name = rule.executable->find('/') == std::string::npos;
  return fits_pattern(rule.executable, by_name ? base_name(path) : path);
}

bool applies(const Rule& rule, const proto::Process& process) {
  const Container container = container_of(process);
  return fits_executable(rule, without_deleted_mark(process.executable())) &&
         fits_unit(rule.unit, process.unit()) && fits_pattern(rule.cgroup, process.cgroup()) &&
         container.fits(rule.container) && container.fits_image(rule.image) &&
         fits_pattern(rule.pod, container.pod) &&
         fits_pattern(rule.pod_namespace, container.pod_namespace) &&
         (!rule.user || *rule.user == process.user());
}

}  // namespace

Decision decide(const Policy& policy, const proto::Process& process) {
  Decision decision{policy.treatment, policy.budget, static_cast<uint32_t>(policy.sample_bytes), 0,
                    policy.attach};
  for (size_t i = 0; i < policy.rules.size(); ++i) {
    const Rule& rule = policy.rules[i];
    if (!applies(rule, process)) continue;
    return {rule.treatment.value_or(decision.treatment), rule.budget.value_or(decision.budget),
            static_cast<uint32_t>(rule.sample_bytes.value_or(decision.sample_bytes)),
            rule.treatment ? i + 1 : 0, rule.attach.value_or(decision.attach)};
  }
  return decision;
}

}  // namespace alloctrace::daemon
