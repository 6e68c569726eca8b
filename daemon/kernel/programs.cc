#include "daemon/kernel/programs.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <sys/stat.h>

#include <algorithm>
#include <chrono>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <thread>

#include "bpf/tracer.skel.h"

namespace alloctrace::kernel {
namespace {

constexpr ino_t kHostPidNamespace = 0xeffffffc;

// The verifier's log runs to thousands of lines, so it is shown only on request.
int print_libbpf(libbpf_print_level level, const char* format, va_list arguments) {
  if (level == LIBBPF_DEBUG || std::getenv("ALLOCTRACE_DEBUG") == nullptr) return 0;
  return std::vfprintf(stderr, format, arguments);
}

// Elements come from a small cache that the kernel refills in the background, so a quick run of
// updates can find it empty.
int update_patiently(const bpf_map* map, const void* key, const void* value) {
  for (int attempt = 0;; ++attempt) {
    const int error = -bpf_map_update_elem(bpf_map__fd(map), key, value, BPF_ANY);
    if ((error != ENOMEM && error != EBUSY) || attempt == 100) return error;
    std::this_thread::sleep_for(std::chrono::microseconds(100));
  }
}

uint64_t recursion_misses(const bpf_program* program) {
  bpf_prog_info info{};
  uint32_t bytes = sizeof info;
  bpf_obj_get_info_by_fd(bpf_program__fd(program), &info, &bytes);
  return info.recursion_misses;
}

}  // namespace

Result<std::unique_ptr<Programs>> Programs::load(uint64_t ring_bytes) {
  libbpf_set_print(print_libbpf);
  struct stat pid_namespace {};
  if (stat("/proc/self/ns/pid", &pid_namespace) != 0) return fail_errno("cannot read /proc/self");
  tracer_bpf* skeleton = tracer_bpf__open();
  if (skeleton == nullptr) return fail_errno("cannot open the BPF programs");
  std::unique_ptr<Programs> programs(new Programs(skeleton));

  skeleton->rodata->ring_bytes = ring_bytes;
  if (pid_namespace.st_ino != kHostPidNamespace) {
    skeleton->rodata->pid_namespace = static_cast<uint32_t>(pid_namespace.st_ino);
  }
  bpf_map__set_max_entries(skeleton->maps.events, static_cast<uint32_t>(ring_bytes));
  if (const int error = -tracer_bpf__load(skeleton); error != 0) {
    Error refusal = system_error(error, "the kernel refused the BPF programs");
    refusal.message += "; run `alloctrace doctor`, or set ALLOCTRACE_DEBUG=1 for the kernel's log";
    return fail(refusal);
  }
  return programs;
}

Programs::~Programs() { tracer_bpf__destroy(skeleton_); }

Result<std::vector<UniqueFd>> Programs::attach_tracepoints(bool with_syscalls) const {
  const auto& all = skeleton_->progs;
  std::vector<const bpf_program*> wanted{all.on_exit, all.on_exec, all.on_fork};
  if (with_syscalls) wanted.insert(wanted.end(), {all.on_syscall_exit, all.on_syscall_entry});
  std::vector<UniqueFd> links;
  for (const bpf_program* program : wanted) {
    if (!links.emplace_back(bpf_raw_tracepoint_open(nullptr, bpf_program__fd(program)))) {
      return fail_errno("cannot attach to {}", bpf_program__section_name(program));
    }
  }
  return links;
}

int Programs::probe_program_fd() const { return bpf_program__fd(skeleton_->progs.on_probe); }
int Programs::return_program_fd() const { return bpf_program__fd(skeleton_->progs.on_return); }
int Programs::process_map_fd() const { return bpf_map__fd(skeleton_->maps.processes); }
int Programs::ring_fd() const { return bpf_map__fd(skeleton_->maps.events); }

Result<uint32_t> Programs::watch(watch_request request) const {
  bpf_test_run_opts run{.sz = sizeof run, .ctx_in = &request, .ctx_size_in = sizeof request};
  int error = -bpf_prog_test_run_opts(bpf_program__fd(skeleton_->progs.watch), &run);
  if (error == 0) error = static_cast<int>(run.retval);
  if (error != 0)
    return fail(system_error(error, fmt::format("cannot trace process {}", request.pid)));
  return request.image;
}

void Programs::unwatch(pid_t pid) const {
  bpf_map_delete_elem(bpf_map__fd(skeleton_->maps.processes), &pid);
}

std::optional<traced_process> Programs::find_process(pid_t pid) const {
  traced_process process{};
  if (bpf_map_lookup_elem(bpf_map__fd(skeleton_->maps.processes), &pid, &process) != 0) return {};
  return process;
}

std::vector<pid_t> Programs::watched_pids() const {
  // A batch walks the buckets, so unlike a walk by key it does not start over when one is deleted.
  const bpf_map* map = skeleton_->maps.processes;
  uint32_t count = bpf_map__max_entries(map);
  std::vector<pid_t> pids(count);
  std::vector<traced_process> processes(count);
  uint32_t position = 0;
  const int error = -bpf_map_lookup_batch(bpf_map__fd(map), nullptr, &position, pids.data(),
                                          processes.data(), &count, nullptr);
  pids.resize(error == 0 || error == ENOENT ? count : 0);
  return pids;
}

uint64_t Programs::lost_processes() const {
  return __atomic_load_n(&skeleton_->bss->lost_processes, __ATOMIC_RELAXED);
}

uint64_t Programs::skipped_syscalls() const {
  return recursion_misses(skeleton_->progs.on_syscall_entry) +
         recursion_misses(skeleton_->progs.on_syscall_exit);
}

Status Programs::add_site(uint64_t key, const probe_site& site) const {
  const int error = update_patiently(skeleton_->maps.sites, &key, &site);
  if (error != 0) return fail(system_error(error, "cannot describe a probe to the kernel"));
  return {};
}

void Programs::remove_site(uint64_t key) const {
  bpf_map_delete_elem(bpf_map__fd(skeleton_->maps.sites), &key);
}

Result<unwind_table> Programs::add_table(std::span<const unwind_row> rows) {
  const unwind_table table{++last_table_, static_cast<uint32_t>(rows.size())};
  unwind_chunk chunk{};
  for (unwind_chunk_key key{table.id, 0}; !rows.empty(); ++key.index) {
    const size_t count = std::min<size_t>(rows.size(), UNWIND_CHUNK_ROWS);
    std::copy_n(rows.begin(), count, chunk.rows);
    rows = rows.subspan(count);
    if (const int error = update_patiently(skeleton_->maps.chunks, &key, &chunk); error != 0) {
      remove_table(table);
      return fail(system_error(error, "cannot load an unwind table"));
    }
  }
  return table;
}

void Programs::remove_table(unwind_table table) const {
  for (unwind_chunk_key key{table.id, 0}; key.index * UNWIND_CHUNK_ROWS < table.rows; ++key.index) {
    bpf_map_delete_elem(bpf_map__fd(skeleton_->maps.chunks), &key);
  }
}

Status Programs::bind_table(const file_key& file, unwind_table table) const {
  const int error = update_patiently(skeleton_->maps.tables, &file, &table);
  if (error != 0) return fail(system_error(error, "cannot load an unwind table"));
  return {};
}

void Programs::unbind_table(const file_key& file, unwind_table table) const {
  // Two paths through an overlay can lead to one file, so another table may have taken the key.
  const int tables = bpf_map__fd(skeleton_->maps.tables);
  unwind_table bound{};
  if (bpf_map_lookup_elem(tables, &file, &bound) == 0 && bound.id == table.id) {
    bpf_map_delete_elem(tables, &file);
  }
}

}  // namespace alloctrace::kernel
