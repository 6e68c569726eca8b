#pragma once

#include <sys/types.h>

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "base/result.h"
#include "base/unique_fd.h"
#include "bpf/control.h"

struct tracer_bpf;

namespace alloctrace::kernel {

// The loaded BPF programs and their maps. Each call is a system call or a few, so any thread may
// make it.
class Programs {
 public:
  // `ring_bytes` is a power of two.
  static Result<std::unique_ptr<Programs>> load(uint64_t ring_bytes);
  Programs(const Programs&) = delete;
  Programs& operator=(const Programs&) = delete;
  ~Programs();

  // The tracepoints stay attached for as long as the result is kept.
  Result<std::vector<UniqueFd>> attach_tracepoints(bool with_syscalls) const;

  int probe_program_fd() const;
  int return_program_fd() const;
  int ring_fd() const;
  int process_map_fd() const;

  // Returns the process's image.
  Result<uint32_t> watch(watch_request request) const;
  void unwatch(pid_t pid) const;
  std::optional<traced_process> find_process(pid_t pid) const;
  std::vector<pid_t> watched_pids() const;

  uint64_t lost_processes() const;
  // Runs of the system call programs that the kernel skipped because one was preempted.
  uint64_t skipped_syscalls() const;

  Status add_site(uint64_t key, const probe_site& site) const;
  void remove_site(uint64_t key) const;

  // A table is used once a file is bound to it.
  Result<unwind_table> add_table(std::span<const unwind_row> rows);
  void remove_table(unwind_table table) const;
  Status bind_table(const file_key& file, unwind_table table) const;
  void unbind_table(const file_key& file, unwind_table table) const;

 private:
  explicit Programs(tracer_bpf* skeleton) : skeleton_(skeleton) {}

  tracer_bpf* skeleton_;
  std::atomic<uint32_t> last_table_ = 0;
};

}  // namespace alloctrace::kernel
