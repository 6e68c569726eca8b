#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "base/result.h"
#include "base/unique_fd.h"
#include "engine/deaths/death_watch.h"

struct deaths_bpf;

namespace alloctrace::ebpf {

// The programs of bpf/deaths.bpf.c. They look only at the processes that the tracer follows. Any
// thread may read from it.
class BpfDeathWatch final : public engine::DeathWatch {
 public:
  // Without the task iterator it loads in half the time, and only tells of deaths.
  static Result<std::unique_ptr<BpfDeathWatch>> load(int process_map_fd, bool with_iterator);
  ~BpfDeathWatch() override;

  // Notes are taken while the links are open. Call it before the tracer's own programs are
  // attached: those on one tracepoint run in that order.
  Result<std::vector<UniqueFd>> attach() const;

  std::optional<death_note> note_of(uint32_t pid) const override;
  std::vector<memory_facts> deaths_since(uint64_t time_ns) const override;
  Result<std::vector<memory_facts>> list_processes(std::vector<memory_facts> room) override;
  std::optional<death_note> describe(uint32_t pid) override;

 private:
  explicit BpfDeathWatch(deaths_bpf* skeleton) : skeleton_(skeleton) {}

  Result<std::vector<memory_facts>> run_iterator(std::vector<memory_facts> all);

  deaths_bpf* skeleton_;
  std::mutex iterator_mutex_;
  UniqueFd iterator_link_;
};

}  // namespace alloctrace::ebpf
