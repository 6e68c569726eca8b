#include "daemon/agent/rules.h"

#include <fnmatch.h>

#include "base/deleted_path.h"
#include "base/text.h"

namespace alloctrace::daemon {
namespace {

// A process that is in no unit does not have a unit that matches "*".
bool fits_pattern(const std::optional<std::string>& pattern, std::string_view text) {
  return !pattern ||
         (!text.empty() && fnmatch(pattern->c_str(), std::string(text).c_str(), 0) == 0);
}

bool fits_executable(const Rule& rule, std::string_view path) {
  if (!rule.executable || rule.linked_executable == path) return true;
  const bool by_name = rule.executable->find('/') == std::string::npos;
  return fits_pattern(rule.executable, by_name ? base_name(path) : path);
}

bool fits_unit(const Rule& rule, std::string_view unit) {
  return !rule.unit || fits_pattern(rule.unit, unit) || fits_pattern(*rule.unit + ".service", unit);
}

bool applies(const Rule& rule, const proto::Process& process) {
  return fits_executable(rule, without_deleted_mark(process.executable())) &&
         fits_unit(rule, process.unit()) && fits_pattern(rule.cgroup, process.cgroup()) &&
         fits_pattern(rule.container, process.container()) &&
         (!rule.user || *rule.user == process.user());
}

}  // namespace

Decision decide(const Policy& policy, const proto::Process& process) {
  Decision decision{policy.treatment, policy.budget, static_cast<uint32_t>(policy.sample_bytes)};
  for (size_t i = 0; i < policy.rules.size(); ++i) {
    const Rule& rule = policy.rules[i];
    if (!applies(rule, process)) continue;
    return {rule.treatment.value_or(decision.treatment), rule.budget.value_or(decision.budget),
            static_cast<uint32_t>(rule.sample_bytes.value_or(decision.sample_bytes)),
            rule.treatment ? i + 1 : 0};
  }
  return decision;
}

}  // namespace alloctrace::daemon
