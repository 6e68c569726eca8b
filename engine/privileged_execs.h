#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "engine/event_source.h"

namespace alloctrace::engine {

// An exec that leaves a process undumpable, as that of a setuid or setgid program or of one with
// file capabilities does, takes its perf events away. This has the source follow it again. The
// ingest thread owns it.
class PrivilegedExecs {
 public:
  explicit PrivilegedExecs(EventSource& source) : source_(source) {}

  // False if it runs on unfollowed.
  bool watch_again(uint32_t pid);

  // Not for an ordinary user, who could slow a privileged program at will.
  bool may_be_probed_again(uint32_t pid) const;

 private:
  EventSource& source_;
  std::vector<std::pair<pid_t, Subscription>> followed_;
};

}  // namespace alloctrace::engine
