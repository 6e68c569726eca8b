#include "os/ranked_threads.h"

#include <fcntl.h>
#include <fmt/format.h>

#include <algorithm>
#include <functional>

#include "os/process.h"

namespace alloctrace::os {

bool RankedThread::gets_signals() const {
  char first = 0;
  return is_main || pread(children.get(), &first, 1, 0) == 1;
}

std::vector<RankedThread> rank_threads(pid_t pid) {
  std::vector<RankedThread> ranked;
  for (const pid_t thread : list_threads(pid)) {
    if (thread == pid && is_dead_thread(thread)) continue;
    const std::string children = fmt::format("/proc/{}/task/{}/children", pid, thread);
    ranked.push_back({thread, thread == pid, read_activity(thread),
                      UniqueFd(open(children.c_str(), O_RDONLY | O_CLOEXEC))});
  }
  std::ranges::stable_sort(ranked, std::greater(), &RankedThread::activity);
  std::stable_partition(ranked.begin(), ranked.end(), std::not_fn(&RankedThread::gets_signals));
  return ranked;
}

}  // namespace alloctrace::os
