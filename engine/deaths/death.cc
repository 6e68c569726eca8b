#include "engine/deaths/death.h"

#include <csignal>
#include <string_view>

namespace alloctrace::engine {
namespace {

using proto::Postmortem;

bool is_wanted_signal(uint32_t signal, const DeathTriggers& triggers) {
  return (signal == SIGKILL && triggers.on_sigkill) || (signal == SIGABRT && triggers.on_sigabrt) ||
         (signal == SIGSEGV && triggers.on_sigsegv) || (signal == SIGBUS && triggers.on_sigbus);
}

}  // namespace

std::optional<Postmortem::Cause> cause_of_death(const Death& death,
                                                const std::optional<death_note>& note,
                                                const DeathTriggers& triggers) {
  if (!triggers.enabled || (death.signal == 0 && death.exit_code == 0)) return {};
  if (death.signal == SIGKILL && note && note->oom_killed != 0) {
    if (!triggers.on_oom_kill) return {};
    return note->oom_cgroup_id != 0 ? Postmortem::CAUSE_CGROUP_OOM_KILL
                                    : Postmortem::CAUSE_OOM_KILL;
  }
  // Every `alloctrace` command ends its ELF worker in this way.
  if (death.signal == SIGKILL && note && std::string_view(note->facts.name) == "alloctrace-elf")
    return {};
  if (is_wanted_signal(death.signal, triggers)) return Postmortem::CAUSE_SIGNAL;
  const uint64_t soon_ns = std::chrono::nanoseconds(triggers.exit_after_refusal).count();
  if (soon_ns != 0 && death.last_failure_ns != 0 &&
      death.last_failure_ns + soon_ns >= death.time_ns) {
    return Postmortem::CAUSE_EXIT_AFTER_REFUSAL;
  }
  return {};
}

}  // namespace alloctrace::engine
