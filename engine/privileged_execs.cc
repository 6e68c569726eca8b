#include "engine/privileged_execs.h"

namespace alloctrace::engine {
namespace {

// Its children inherit the events, so those of a process that has ended are kept for a time.
constexpr size_t kSpareTickets = 32;

}  // namespace

bool PrivilegedExecs::watch_again(uint32_t pid) {
  if (side_band_.watches_host()) return true;
  const auto process = static_cast<pid_t>(pid);
  const auto traced = programs_.find_process(process);
  if (!traced) return true;
  for (auto old = tickets_.begin(); old != tickets_.end() && tickets_.size() > kSpareTickets;) {
    const bool ended = !programs_.find_process(old->first);
    if (ended) side_band_.unwatch(old->second);
    old = ended ? tickets_.erase(old) : std::next(old);
  }
  const auto ticket = side_band_.watch(process, traced->settings.follow_children != 0
                                                    ? ebpf::InheritMode::kThreadsAndChildren
                                                    : ebpf::InheritMode::kThreads);
  if (!ticket) return ticket.error().kind == ErrorKind::kNotFound;
  tickets_.emplace_back(process, *ticket);
  reader_.scan(pid);
  return true;
}

// Only root's captures are free of a budget. Of a process that has ended, the prober will say that.
bool PrivilegedExecs::may_be_probed_again(uint32_t pid) const {
  const auto traced = programs_.find_process(static_cast<pid_t>(pid));
  return !traced || traced->settings.hit_allowance == 0;
}

}  // namespace alloctrace::engine
