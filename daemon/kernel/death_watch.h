#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "base/result.h"
#include "base/unique_fd.h"
#include "bpf/deaths.h"

struct deaths_bpf;

namespace alloctrace::kernel {

// The programs of bpf/deaths.bpf.c. They look only at the processes that the tracer follows. Any
// thread may read from it.
class DeathWatch {
 public:
  // Without surveys it loads in half the time, and only tells of deaths.
  static Result<std::unique_ptr<DeathWatch>> load(int process_map_fd, bool with_surveys);
  ~DeathWatch();

  // Notes are taken while the links are open. Call it before the tracer's own programs are
  // attached: those on one tracepoint run in that order.
  Result<std::vector<UniqueFd>> attach() const;

  // Of the latest unsuccessful end of a process with this PID. A later death can take its place.
  // It makes no system call.
  std::optional<death_note> note_of(uint32_t pid) const;
  std::vector<memory_facts> deaths_since(uint64_t time_ns) const;

  // Every living process in the agent's scope, in order of PID, at about a microsecond for each
  // thread on the host. An earlier result, as `room`, lends its memory.
  Result<std::vector<memory_facts>> survey(std::vector<memory_facts> room = {});
  std::optional<death_note> describe(uint32_t pid);

 private:
  explicit DeathWatch(deaths_bpf* skeleton) : skeleton_(skeleton) {}

  Result<std::vector<memory_facts>> run_survey(std::vector<memory_facts> all);

  deaths_bpf* skeleton_;
  std::mutex survey_mutex_;
  UniqueFd survey_link_;
};

// The path of the note's memory cgroup, or of an ancestor. One that was too long begins with "...".
std::string cgroup_path(const death_note& note, uint32_t levels_up = 0);

}  // namespace alloctrace::kernel
