#pragma once

#include <sys/types.h>

#include <atomic>
#include <cstdint>
#include <future>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "abi/holds.h"
#include "abi/runtimes.h"
#include "base/result.h"
#include "base/unique_fd.h"
#include "engine/mapped_module.h"

struct bpf_program;
struct tracer_bpf;

namespace alloctrace::ebpf {

// Where mapping calls are seen.
enum class MappingHook {
  kFunctions,    // fentry and fexit on the system calls' own functions
  kTracepoints,  // the tracepoint at the end of every system call
  kNone,         // only through probes on libc
};

// The loaded BPF programs and their maps. Each call is a system call or a few, so any thread may
// make it.
class Programs final : public engine::UnwindTableStore {
 public:
  // `ring_bytes` is a power of two. An agent's programs look for holds as they record calls; others
  // have a program of their own for that.
  static Result<std::unique_ptr<Programs>> load(uint64_t ring_bytes, MappingHook hook,
                                                bool for_agent);
  Programs(const Programs&) = delete;
  Programs& operator=(const Programs&) = delete;
  ~Programs();

  // All but the probes and the page faults. They stay attached for as long as the result is kept.
  Result<std::vector<UniqueFd>> attach_hooks() const;
  MappingHook mapping_hook() const { return hook_; }

  // That program is the slowest to verify, and is seldom needed at once, so this may wait for it.
  Result<int> probe_program_fd() const;
  int fault_program_fd() const;
  int ring_fd() const;
  int alarm_ring_fd() const;
  int hold_ring_fd() const;
  int process_map_fd() const;

  // Returns the process's image.
  Result<uint32_t> watch(watch_request request) const;
  void unwatch(pid_t pid) const;
  std::optional<traced_process> find_process(pid_t pid) const;
  std::vector<traced_process> processes() const;

  // Sums over all processes, living and dead. Reading them takes no system call.
  uint64_t budgeted_hits() const;
  uint64_t lost_events() const;
  uint64_t lost_processes() const;
  // Runs of the system call programs that the kernel skipped because one was preempted.
  uint64_t skipped_syscalls() const;

  uint64_t memory_bytes() const;

  Status add_site(uint64_t key, const probe_site& site) const;
  Status add_site(uint64_t key, const sampler_site& site) const;
  void remove_site(uint64_t key) const;

  void mark_process(pid_t pid, uint32_t probe_marks) const;
  void mark_prepared(const file_key& file, uint32_t for_whom) const;
  Status set_probed_span(const file_key& file, std::optional<probed_span> span) const;

  void describe_runtimes(uint32_t image, const runtime_layouts& layouts) const;
  void forget_runtimes(uint32_t image) const;
  void describe_code(const code_memory& memory, const text_copy& copy) const;

  // See bpf/programs/holds.h.
  void set_hold_cpus(std::span<const int> cpus, bool is_real_time) const;
  void release_hold(uint32_t ticket) const;

  Result<unwind_table> add_table(std::span<const unwind_row> rows) override;
  void remove_table(unwind_table table) override;
  std::optional<unwind_chunk> read_chunk(unwind_chunk_key key) const override;
  Status bind_table(const file_key& file, unwind_table table) const override;
  void unbind_table(const file_key& file, unwind_table table) const override;

 private:
  Programs(tracer_bpf* skeleton, MappingHook hook) : skeleton_(skeleton), hook_(hook) {}

  Status load_probe_program();
  std::vector<bpf_program*> mapping_programs(MappingHook hook) const;

  tracer_bpf* skeleton_;
  tracer_bpf* probe_skeleton_ = nullptr;  // has the same maps
  std::shared_future<Status> probe_program_;
  MappingHook hook_;
  bool lock_tracepoint_is_cheap_ = false;
  std::atomic<uint64_t> chunks_ = 0;
  std::atomic<uint32_t> last_table_ = 0;
};

}  // namespace alloctrace::ebpf
