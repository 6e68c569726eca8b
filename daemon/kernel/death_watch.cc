#include "daemon/kernel/death_watch.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstring>

#include "base/files.h"
#include "bpf/deaths.skel.h"

namespace alloctrace::kernel {
namespace {

constexpr size_t kMaxSurveyBytes = size_t{64} << 20;

// As bpf/programs/processes.h wants it.
uint32_t own_pid_namespace() {
  constexpr ino_t kHost = 0xeffffffc;
  struct stat info {};
  if (stat("/proc/self/ns/pid", &info) != 0 || info.st_ino == kHost) return 0;
  return static_cast<uint32_t>(info.st_ino);
}

}  // namespace

Result<std::unique_ptr<DeathWatch>> DeathWatch::load(int process_map_fd) {
  deaths_bpf* skeleton = deaths_bpf__open();
  if (skeleton == nullptr) return fail_errno("cannot open the BPF programs that watch for deaths");
  std::unique_ptr<DeathWatch> watch(new DeathWatch(skeleton));
  skeleton->rodata->pid_namespace = own_pid_namespace();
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

DeathWatch::~DeathWatch() { deaths_bpf__destroy(skeleton_); }

Result<std::vector<UniqueFd>> DeathWatch::attach() const {
  const auto& all = skeleton_->progs;
  std::vector<UniqueFd> links;
  for (const bpf_program* program : {all.on_last_exit, all.on_oom_victim, all.on_signal}) {
    // A typed program names its tracepoint when it is loaded.
    const char* name = program == all.on_oom_victim ? "mark_victim" : nullptr;
    if (!links.emplace_back(bpf_raw_tracepoint_open(name, bpf_program__fd(program)))) {
      return fail_errno("cannot attach to {}", bpf_program__section_name(program));
    }
  }
  return links;
}

std::optional<death_note> DeathWatch::note_of(uint32_t pid) const {
  const auto& shared = *skeleton_->bss;
  const death_note note = shared.notes[shared.places[pid % NOTE_PLACES] % DEATH_NOTES];
  return note.facts.pid == pid ? std::optional(note) : std::nullopt;
}

std::vector<memory_facts> DeathWatch::deaths_since(uint64_t time_ns) const {
  std::vector<memory_facts> deaths;
  for (const death_note& note : skeleton_->bss->notes) {
    if (note.facts.pid != 0 && note.facts.time_ns >= time_ns) deaths.push_back(note.facts);
  }
  return deaths;
}

Result<std::vector<memory_facts>> DeathWatch::run_survey() {
  if (!survey_link_) {
    survey_link_.reset(
        bpf_link_create(bpf_program__fd(skeleton_->progs.survey), 0, BPF_TRACE_ITER, nullptr));
  }
  const UniqueFd iterator(survey_link_ ? bpf_iter_create(survey_link_.get()) : -1);
  if (!iterator) return fail_errno("cannot survey the processes");
  const auto bytes = read_all(iterator.get(), kMaxSurveyBytes, "the survey of processes");
  if (!bytes) return fail(bytes.error());

  std::vector<memory_facts> all(bytes->size() / sizeof(memory_facts));
  if (!all.empty()) std::memcpy(all.data(), bytes->data(), all.size() * sizeof(memory_facts));
  if (!std::ranges::is_sorted(all, {}, &memory_facts::pid)) {
    std::ranges::sort(all, {}, &memory_facts::pid);
  }
  const auto same_process = [](const auto& a, const auto& b) { return a.pid == b.pid; };
  all.erase(std::unique(all.begin(), all.end(), same_process), all.end());
  return all;
}

Result<std::vector<memory_facts>> DeathWatch::survey() {
  const std::lock_guard lock(survey_mutex_);
  return run_survey();
}

std::optional<death_note> DeathWatch::describe(uint32_t pid) {
  const std::lock_guard lock(survey_mutex_);
  auto& shared = *skeleton_->bss;
  shared.description.facts.pid = 0;
  shared.described_pid = pid;
  const bool found = run_survey() && shared.description.facts.pid == pid;
  shared.described_pid = 0;
  return found ? std::optional(shared.description) : std::nullopt;
}

std::string cgroup_path(const death_note& note, uint32_t levels_up) {
  std::string_view names(note.path, std::min<size_t>(note.path_bytes, sizeof note.path));
  std::string path;
  for (uint32_t level = 0; !names.empty(); ++level) {
    const std::string_view name = names.substr(0, names.find('\0'));
    if (level >= levels_up) path.insert(0, "/" + std::string(name));
    names.remove_prefix(std::min(name.size() + 1, names.size()));
  }
  if (note.path_is_whole == 0) return "..." + path;
  return path.empty() ? "/" : path;
}

}  // namespace alloctrace::kernel
