#include "sources/ebpf/bpf_death_watch.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "bpf/deaths.skel.h"
#include "os/self.h"
#include "sources/ebpf/kernel_types.h"

namespace alloctrace::ebpf {
namespace {

constexpr size_t kFactsPerRead = 128;

}  // namespace

Result<std::unique_ptr<BpfDeathWatch>> BpfDeathWatch::load(int process_map_fd, bool with_iterator) {
  deaths_bpf* skeleton = deaths_bpf__open_opts(fast_open_options());
  if (skeleton == nullptr) return fail_errno("cannot open the BPF programs that watch for deaths");
  std::unique_ptr<BpfDeathWatch> watch(new BpfDeathWatch(skeleton));
  skeleton->rodata->pid_namespace = os::own_pid_namespace().value_or(0);
  bpf_program__set_autoload(skeleton->progs.list_processes, with_iterator);
  int error = -bpf_map__reuse_fd(skeleton->maps.processes, process_map_fd);
  if (error == 0) error = -deaths_bpf__load(skeleton);
  if (error != 0) {
    Error refusal =
        system_error(error, "the kernel refused the BPF programs that watch for deaths");
    refusal.message += "; set ALLOCTRACE_DEBUG=1 for the kernel's log";
    return fail(refusal);
  }
  return watch;
}

BpfDeathWatch::~BpfDeathWatch() { deaths_bpf__destroy(skeleton_); }

Result<std::vector<UniqueFd>> BpfDeathWatch::attach() const {
  const auto& all = skeleton_->progs;
  std::vector<UniqueFd> links;
  for (const bpf_program* program : {all.on_last_exit, all.on_oom_victim, all.on_signal}) {
    const char* name = std::strchr(bpf_program__section_name(program), '/') + 1;
    if (!links.emplace_back(bpf_raw_tracepoint_open(name, bpf_program__fd(program)))) {
      return fail_errno("cannot attach to {}", bpf_program__section_name(program));
    }
  }
  return links;
}

std::optional<death_note> BpfDeathWatch::note_of(uint32_t pid) const {
  const auto& shared = *skeleton_->bss;
  const death_note note = shared.notes[shared.places[pid % NOTE_PLACES] % DEATH_NOTES];
  return note.facts.pid == pid ? std::optional(note) : std::nullopt;
}

std::vector<memory_facts> BpfDeathWatch::deaths_since(uint64_t time_ns) const {
  std::vector<memory_facts> deaths;
  for (const death_note& note : skeleton_->bss->notes) {
    if (note.facts.pid != 0 && note.facts.time_ns >= time_ns) deaths.push_back(note.facts);
  }
  return deaths;
}

Result<std::vector<memory_facts>> BpfDeathWatch::run_iterator(std::vector<memory_facts> all) {
  if (!iterator_link_) {
    iterator_link_.reset(bpf_link_create(bpf_program__fd(skeleton_->progs.list_processes), 0,
                                         BPF_TRACE_ITER, nullptr));
  }
  skeleton_->bss->surveyed_cgroup = UINT64_MAX;
  const UniqueFd iterator(iterator_link_ ? bpf_iter_create(iterator_link_.get()) : -1);
  if (!iterator) return fail_errno("cannot list the processes");
  size_t filled = 0;
  for (ssize_t count = -1; count != 0; filled += static_cast<size_t>(std::max<ssize_t>(count, 0))) {
    all.resize(filled / sizeof(memory_facts) + kFactsPerRead);
    count = read(iterator.get(), reinterpret_cast<char*>(all.data()) + filled,
                 all.size() * sizeof(memory_facts) - filled);
    // EAGAIN: it has passed a million threads without writing.
    if (count < 0 && errno != EINTR && errno != EAGAIN) {
      return fail_errno("cannot list the processes");
    }
  }
  all.resize(filled / sizeof(memory_facts));
  if (!std::ranges::is_sorted(all, {}, &memory_facts::pid)) {
    std::ranges::sort(all, {}, &memory_facts::pid);
  }
  const auto same_process = [](const auto& a, const auto& b) { return a.pid == b.pid; };
  all.erase(std::unique(all.begin(), all.end(), same_process), all.end());
  return all;
}

Result<std::vector<memory_facts>> BpfDeathWatch::list_processes(std::vector<memory_facts> room) {
  const std::lock_guard lock(iterator_mutex_);
  return run_iterator(std::move(room));
}

std::optional<death_note> BpfDeathWatch::describe(uint32_t pid) {
  const std::lock_guard lock(iterator_mutex_);
  auto& shared = *skeleton_->bss;
  shared.description.facts.pid = 0;
  shared.described_pid = pid;
  const bool found = run_iterator({}) && shared.description.facts.pid == pid;
  shared.described_pid = 0;
  return found ? std::optional(shared.description) : std::nullopt;
}

}  // namespace alloctrace::ebpf
