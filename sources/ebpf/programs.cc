#include "sources/ebpf/programs.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <thread>

#include "base/addresses.h"
#include "base/files.h"
#include "base/task_thread.h"
#include "bpf/tracer.skel.h"
#include "os/host_memory.h"
#include "os/self.h"
#include "sources/ebpf/kernel_types.h"

namespace alloctrace::ebpf {
namespace {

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

Status load_skeleton(tracer_bpf* skeleton) {
  const int error = -tracer_bpf__load(skeleton);
  if (error == 0) return {};
  Error refusal = system_error(error, "the kernel refused the BPF programs");
  refusal.message += "; run `alloctrace doctor`, or set ALLOCTRACE_DEBUG=1 for the kernel's log";
  return fail(refusal);
}

}  // namespace

Result<std::unique_ptr<Programs>> Programs::load(uint64_t ring_bytes, MappingHook hook,
                                                 bool for_agent) {
  libbpf_set_print(print_libbpf);
  const auto pid_namespace = os::own_pid_namespace();
  if (!pid_namespace) return fail(pid_namespace.error());
  tracer_bpf* skeleton = tracer_bpf__open_opts(fast_open_options());
  if (skeleton == nullptr) return fail_errno("cannot open the BPF programs");
  std::unique_ptr<Programs> programs(new Programs(skeleton, hook));
  for (const MappingHook each : {MappingHook::kFunctions, MappingHook::kTracepoints}) {
    for (bpf_program* program : programs->mapping_programs(each)) {
      bpf_program__set_autoload(program, each == hook);
    }
  }

  bpf_program__set_autoload(skeleton->progs.hold_on_sys_exit, !for_agent);
  skeleton->rodata->holds_inline = for_agent;
  skeleton->rodata->ring_bytes = ring_bytes;
  skeleton->rodata->pid_namespace = *pid_namespace;
  skeleton->rodata->rss_batch_pages = 2 * sysconf(_SC_NPROCESSORS_ONLN);
  skeleton->rodata->default_huge_page_bytes =
      std::max(os::read_default_huge_page_bytes(), kPageBytes);
  skeleton->rodata->transparent_huge_page_bytes = os::read_transparent_huge_page_bytes();
  bpf_map__set_max_entries(skeleton->maps.events, static_cast<uint32_t>(ring_bytes));
  bpf_program__set_autoload(skeleton->progs.on_probe, false);
  if (const Status loaded = load_skeleton(skeleton); !loaded) return fail(loaded.error());
  std::packaged_task<Status()> rest(std::bind_front(&Programs::load_probe_program, programs.get()));
  programs->probe_program_ = rest.get_future();
  start_quiet_thread("verifier", [task = std::make_shared<decltype(rest)>(std::move(rest))] {
    (*task)();
  }).detach();
  if (for_agent && !programs->probe_program_.get())
    return fail(programs->probe_program_.get().error());
  bpf_test_run_opts run{.sz = sizeof run};
  bpf_prog_test_run_opts(bpf_program__fd(skeleton->progs.lock_tracepoint_is_cheap), &run);
  programs->lock_tracepoint_is_cheap_ = run.retval != 0;
  return programs;
}

Status Programs::load_probe_program() {
  probe_skeleton_ = tracer_bpf__open_opts(fast_open_options());
  if (probe_skeleton_ == nullptr) return fail_errno("cannot open the BPF programs");
  bpf_object* object = probe_skeleton_->obj;
  for (bpf_program* program = nullptr; (program = bpf_object__next_program(object, program));)
    bpf_program__set_autoload(program, program == probe_skeleton_->progs.on_probe);
  const bpf_map* loaded = nullptr;
  for (bpf_map* map = nullptr; (map = bpf_object__next_map(object, map));) {
    loaded = bpf_object__next_map(skeleton_->obj, loaded);
    if (const int error = -bpf_map__reuse_fd(map, bpf_map__fd(loaded)); error != 0)
      return fail(system_error(error, "cannot share the BPF maps"));
  }
  return load_skeleton(probe_skeleton_);
}

Programs::~Programs() {
  if (probe_program_.valid()) probe_program_.wait();
  tracer_bpf__destroy(probe_skeleton_);
  tracer_bpf__destroy(skeleton_);
}

// Those that see a call's end come first, so that every call that is seen to begin is seen whole.
std::vector<bpf_program*> Programs::mapping_programs(MappingHook hook) const {
  const auto& all = skeleton_->progs;
  if (hook == MappingHook::kTracepoints)
    return {all.on_sys_exit, lock_tracepoint_is_cheap_ ? all.on_mmap_lock : all.on_sys_enter};
  std::vector<bpf_program*> programs;
  if (hook == MappingHook::kNone) return programs;
  for (const std::string_view kind : {"fexit/", "fentry/"}) {
    for (bpf_program* program = nullptr;
         (program = bpf_object__next_program(skeleton_->obj, program));) {
      if (std::string_view(bpf_program__section_name(program)).starts_with(kind))
        programs.push_back(program);
    }
  }
  return programs;
}

Result<std::vector<UniqueFd>> Programs::attach_hooks() const {
  const auto& all = skeleton_->progs;
  std::vector<bpf_program*> wanted = mapping_programs(hook_);
  wanted.insert(wanted.begin(), {all.on_exit, all.on_exec, all.hold_on_exec, all.on_fork});
  if (bpf_program__autoload(all.hold_on_sys_exit)) wanted.push_back(all.hold_on_sys_exit);
  std::vector<UniqueFd> links;
  for (const bpf_program* program : wanted) {
    constexpr std::string_view kByName = "raw_tp/";  // the others were loaded for their place
    const std::string_view section = bpf_program__section_name(program);
    const char* name = section.starts_with(kByName) ? &section[kByName.size()] : nullptr;
    if (!links.emplace_back(bpf_raw_tracepoint_open(name, bpf_program__fd(program)))) {
      return fail_errno("cannot attach to {}", section);
    }
  }
  return links;
}

Result<int> Programs::probe_program_fd() const {
  return probe_program_.get().map(
      [this] { return bpf_program__fd(probe_skeleton_->progs.on_probe); });
}

int Programs::fault_program_fd() const { return bpf_program__fd(skeleton_->progs.on_fault); }
int Programs::process_map_fd() const { return bpf_map__fd(skeleton_->maps.processes); }
int Programs::alarm_ring_fd() const { return bpf_map__fd(skeleton_->maps.alarms); }
int Programs::hold_ring_fd() const { return bpf_map__fd(skeleton_->maps.holds); }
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

std::vector<traced_process> Programs::processes() const {
  // A batch walks the buckets, so unlike a walk by key it does not start over when one is deleted.
  constexpr uint32_t kBatch = 256;
  std::array<pid_t, kBatch> pids{};
  std::array<traced_process, kBatch> batch{};
  std::vector<traced_process> all;
  uint32_t position = 0;
  for (int error = 0; error == 0;) {
    uint32_t count = kBatch;
    error = -bpf_map_lookup_batch(process_map_fd(), &position, &position, pids.data(), batch.data(),
                                  &count, nullptr);
    for (uint32_t i = 0; (error == 0 || error == ENOENT) && i < count; ++i) {
      if (batch[i].pid == static_cast<uint32_t>(pids[i])) all.push_back(batch[i]);
    }
  }
  return all;
}

// Before Linux 6.4 a map reports the most that it could hold, so the unwind tables are counted here
// and the threads' states not at all.
uint64_t Programs::memory_bytes() const {
  static_assert(PAGE_BYTES == kPageBytes, "abi/arch/ and base/arch/ must agree");
  uint64_t bytes = chunks_ * kPageBytes;
  for (bpf_map* map = nullptr; (map = bpf_object__next_map(skeleton_->obj, map));) {
    if (map == skeleton_->maps.chunks) continue;
    const uint64_t reported = os::read_memlock_bytes(bpf_map__fd(map));
    const bool is_only_a_bound =
        (bpf_map__map_flags(map) & BPF_F_NO_PREALLOC) != 0 &&
        reported >= uint64_t{bpf_map__max_entries(map)} * bpf_map__value_size(map);
    if (is_only_a_bound) continue;
    bytes += bpf_map__type(map) == BPF_MAP_TYPE_RINGBUF ? bpf_map__max_entries(map) : reported;
  }
  return bytes;
}

uint64_t Programs::budgeted_hits() const {
  return __atomic_load_n(&skeleton_->bss->budgeted_hits, __ATOMIC_RELAXED);
}

uint64_t Programs::lost_events() const {
  return __atomic_load_n(&skeleton_->bss->all_lost_events, __ATOMIC_RELAXED);
}

uint64_t Programs::lost_processes() const {
  // From Linux 7.0 a run is skipped while another is preempted on its CPU.
  const auto& all = skeleton_->progs;
  return __atomic_load_n(&skeleton_->bss->lost_processes, __ATOMIC_RELAXED) +
         recursion_misses(all.on_fork) + recursion_misses(all.on_exec) +
         recursion_misses(all.on_exit);
}

uint64_t Programs::skipped_syscalls() const {
  uint64_t misses = 0;
  for (const bpf_program* program : mapping_programs(hook_)) misses += recursion_misses(program);
  return misses;
}

Status Programs::add_site(uint64_t key, const probe_site& site) const {
  const int error = update_patiently(skeleton_->maps.sites, &key, &site);
  if (error != 0) return fail(system_error(error, "cannot describe a probe to the kernel"));
  return {};
}

Status Programs::add_site(uint64_t key, const sampler_site& site) const {
  const int error = update_patiently(skeleton_->maps.sampler_sites, &key, &site);
  if (error != 0) return fail(system_error(error, "cannot describe a probe to the kernel"));
  return {};
}

void Programs::remove_site(uint64_t key) const {
  bpf_map_delete_elem(bpf_map__fd(skeleton_->maps.sampler_sites), &key);
  bpf_map_delete_elem(bpf_map__fd(skeleton_->maps.sites), &key);
}

// The map has room for as many processes as can be traced.
void Programs::mark_process(pid_t pid, uint32_t probe_marks) const {
  if (probe_marks != 0) {
    update_patiently(skeleton_->maps.probed_processes, &pid, &probe_marks);
  } else {
    bpf_map_delete_elem(bpf_map__fd(skeleton_->maps.probed_processes), &pid);
  }
}

// A file for which there is no room is only held again.
void Programs::mark_prepared(const file_key& file, uint32_t for_whom) const {
  update_patiently(skeleton_->maps.prepared_files, &file, &for_whom);
}

Status Programs::set_probed_span(const file_key& file, std::optional<probed_span> span) const {
  if (!span) {
    bpf_map_delete_elem(bpf_map__fd(skeleton_->maps.probed_files), &file);
  } else if (const int error = update_patiently(skeleton_->maps.probed_files, &file, &*span)) {
    return fail(system_error(error, "cannot describe a probe to the kernel"));
  }
  return {};
}

// Until it succeeds, BPF goes on handing those walks to the tracer.
void Programs::describe_runtimes(uint32_t image, const runtime_layouts& layouts) const {
  bpf_map_update_elem(bpf_map__fd(skeleton_->maps.runtimes), &image, &layouts, BPF_ANY);
}

void Programs::forget_runtimes(uint32_t image) const {
  bpf_map_delete_elem(bpf_map__fd(skeleton_->maps.runtimes), &image);
}

void Programs::describe_code(const code_memory& memory, const text_copy& copy) const {
  bpf_map_update_elem(bpf_map__fd(skeleton_->maps.text_copies), &memory, &copy, BPF_ANY);
}

void Programs::set_hold_cpus(std::span<const int> cpus, bool is_real_time) const {
  skeleton_->bss->server_is_real_time = is_real_time ? 1 : 0;
  std::ranges::copy(cpus, skeleton_->bss->server_cpus);
  skeleton_->bss->server_cpu_count = static_cast<uint32_t>(cpus.size());
}

void Programs::release_hold(uint32_t ticket) const {
  __atomic_store_n(&skeleton_->bss->released[ticket % HOLD_TICKETS], ticket, __ATOMIC_RELEASE);
  __atomic_store_n(&skeleton_->bss->server_stalled, 0, __ATOMIC_RELEASE);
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
    ++chunks_;
  }
  return table;
}

void Programs::remove_table(unwind_table table) {
  for (unwind_chunk_key key{table.id, 0}; key.index * UNWIND_CHUNK_ROWS < table.rows; ++key.index) {
    if (bpf_map_delete_elem(bpf_map__fd(skeleton_->maps.chunks), &key) == 0) --chunks_;
  }
}

std::optional<unwind_chunk> Programs::read_chunk(unwind_chunk_key key) const {
  unwind_chunk chunk;
  if (bpf_map_lookup_elem(bpf_map__fd(skeleton_->maps.chunks), &key, &chunk) != 0) return {};
  return chunk;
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

}  // namespace alloctrace::ebpf
