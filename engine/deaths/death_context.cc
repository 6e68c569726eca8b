#include "engine/deaths/death_context.h"

#include <algorithm>
#include <csignal>
#include <cstring>

#include "base/text.h"
#include "engine/deaths/cgroup_use.h"
#include "model/events.h"
#include "os/host_memory.h"

namespace alloctrace::engine {
namespace {

std::string task_name(const char (&name)[16]) { return printable({name, strnlen(name, 16)}); }

// The path of the note's memory cgroup, or of an ancestor. One that was too long begins with "...".
std::string cgroup_path(const death_note& note, uint32_t levels_up = 0) {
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

const cgroup_limit* limit_at_issue(const memory_facts& facts, uint64_t cgroup_id) {
  const auto limits = limits_of(facts);
  auto found = std::ranges::find(limits, cgroup_id, &cgroup_limit::id);
  if (found == limits.end())
    found = std::ranges::min_element(limits, {}, &cgroup_limit::limit_bytes);
  return found == limits.end() ? nullptr : &*found;
}

Death death_in_recording(const proto::Process& process) {
  Death death{.pid = process.pid(),
              .time_ns = process.end_ns(),
              .exit_code = process.exit_code(),
              .signal = process.signal()};
  for (const proto::Refusal& failure : process.refusals()) {
    // A recording's times can be 0, which here means never.
    if (model::is_out_of_memory(failure.error_number()))
      death.last_failure_ns = failure.time_ns() + 1;
  }
  return death;
}

}  // namespace

std::string name_in(const memory_facts& facts) { return task_name(facts.name); }

std::optional<proto::Postmortem::Owner> owner_of(const memory_facts& facts) {
  if (facts.user_may_trace == 0) return {};
  proto::Postmortem::Owner owner;
  owner.set_user(facts.user);
  owner.set_group(facts.group);
  return owner;
}

void add_context(const death_note& note, uint64_t cgroup_id, proto::Postmortem& postmortem) {
  const memory_facts& facts = note.facts;
  *postmortem.mutable_host() = os::read_host_memory();
  proto::Postmortem::Limits& limits = *postmortem.mutable_limits();
  limits.set_address_space_bytes(facts.address_space_limit);
  limits.set_data_bytes(facts.data_limit);
  limits.set_stack_bytes(facts.stack_limit);
  limits.set_locked_bytes(facts.locked_limit);
  if (const auto owner = owner_of(facts)) *postmortem.mutable_owner() = *owner;

  proto::Postmortem::Cgroup& cgroup = *postmortem.mutable_cgroup();
  cgroup.set_path(printable(cgroup_path(note)));
  const cgroup_limit* limit = limit_at_issue(facts, cgroup_id);
  if (limit != nullptr) {
    cgroup.set_limiting_path(printable(cgroup_path(note, limit->levels_up)));
    cgroup.set_limit_bytes(limit->limit_bytes);
  }
  // Without the process's own memory the usage would mislead.
  if (facts.has_memory != 0 && facts.cgroup_id != 0) {
    cgroup.set_usage_bytes(limit != nullptr ? limit->usage_bytes : facts.cgroup_usage_bytes);
  }
}

void add_neighbours(DeathWatch& watch, const death_note& note, uint64_t cgroup_id,
                    proto::Postmortem& postmortem) {
  constexpr int kMaxNeighbours = 8;
  constexpr uint64_t kLargeBytes = uint64_t{1} << 20;
  const auto resident = [](const memory_facts& facts) -> uint64_t {
    return facts.anonymous_bytes + facts.shared_bytes + facts.file_bytes;
  };
  const bool whole_host = postmortem.cause() == proto::Postmortem::CAUSE_OOM_KILL ||
                          postmortem.cause() == proto::Postmortem::CAUSE_MEMORY_PRESSURE;
  const cgroup_limit* limit = limit_at_issue(note.facts, cgroup_id);
  const auto is_neighbour = [&](const memory_facts& other) {
    if (whole_host) return true;
    if (limit == nullptr) return other.cgroup_id == note.facts.cgroup_id;
    return std::ranges::count(limits_of(other), limit->id, &cgroup_limit::id) != 0;
  };

  // A cgroup that is killed whole is signalled within a moment, the chosen victim first.
  constexpr uint64_t kMomentNs = 100'000'000;
  std::vector<memory_facts> others =
      watch.deaths_since(note.facts.time_ns - (note.oom_follower != 0 ? kMomentNs : 0));
  if (const auto living = watch.list_processes({}))
    others.insert(others.end(), living->begin(), living->end());
  std::ranges::sort(others, std::greater(), resident);
  for (const memory_facts& other : others) {
    if (resident(other) < kLargeBytes || postmortem.neighbours_size() == kMaxNeighbours) break;
    if (other.pid == note.facts.pid || !is_neighbour(other) ||
        std::ranges::count(postmortem.neighbours(), other.pid,
                           &proto::Postmortem::Neighbour::pid) != 0) {
      continue;
    }
    proto::Postmortem::Neighbour& neighbour = *postmortem.add_neighbours();
    neighbour.set_pid(other.pid);
    neighbour.set_name(name_in(other));
    neighbour.set_resident_bytes(resident(other));
  }
}

std::optional<death_note> note_of_death(const DeathWatch& watch, const Death& death) {
  const auto note = watch.note_of(death.pid);
  const bool matches = note && note->signal == death.signal &&
                       (death.image == 0 || note->facts.image == death.image);
  return matches ? note : std::nullopt;
}

proto::Postmortem describe_death(const Death& death, const std::optional<death_note>& note,
                                 proto::Postmortem::Cause cause) {
  proto::Postmortem postmortem;
  postmortem.set_cause(cause);
  postmortem.set_pid(death.pid);
  if (!note) {
    *postmortem.mutable_host() = os::read_host_memory();
    if (death.signal == SIGKILL) {
      postmortem.set_detail("too many died at once to tell whether the OOM killer sent it");
    }
    return postmortem;
  }
  add_context(*note, note->oom_cgroup_id, postmortem);
  if (note->sender_pid != 0) {
    postmortem.set_detail(
        fmt::format("it was sent by {} (PID {})", task_name(note->sender_name), note->sender_pid));
  }
  return postmortem;
}

void explain_death(const DeathWatch& watch, proto::Recording& recording) {
  std::vector<const proto::Process*> failed;
  for (const proto::Process& process : recording.processes()) {
    if (process.signal() != 0 || process.exit_code() != 0) failed.push_back(&process);
  }
  const auto is_target = [&](const proto::Process* process) {
    return process->pid() == recording.processes(0).pid();
  };
  if (std::ranges::none_of(failed, is_target)) return;
  std::ranges::sort(failed, std::greater(), [&](const proto::Process* process) {
    return std::pair(is_target(process), process->end_ns());
  });
  for (const proto::Process* process : failed) {
    const Death death = death_in_recording(*process);
    const auto note = note_of_death(watch, death);
    if (const auto cause = cause_of_death(death, note, DeathTriggers())) {
      *recording.mutable_postmortem() = describe_death(death, note, *cause);
      return;
    }
  }
}

}  // namespace alloctrace::engine
