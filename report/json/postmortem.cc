#include "report/postmortem/postmortem.h"

#include "report/json/objects.h"
#include "report/postmortem/failure_bursts.h"

namespace alloctrace::report {
namespace {

Json call_stack_json(const DisplayStacks& stacks, uint32_t stack) {
  return Json::array(stacks.ungrouped_stack(stack).frames, [&](uint32_t index) {
    const DisplayFrame& frame = stacks.frame(index);
    return Json::object({{"name", frame.name},
                         {"file", text_or_null(frame.file)},
                         {"line", value_if(frame.line != 0, frame.line)}});
  });
}

Json region_json(const proto::Region& region, const DisplayStacks& stacks) {
  Json from;
  if (region.has_stack()) from = stack_in_a_line(stacks, stacks.ungrouped_stack(region.stack()), 1);
  return Json::object({{"start", hex_json(region.start())},
                       {"bytes", region.end() - region.start()},
                       {"from", from}});
}

Json burst_json(const FailureBurst& burst, const DisplayStacks& stacks) {
  const proto::Refusal& last = *burst.refusals.back();
  Json grant;
  if (burst.grant != nullptr) {
    grant = region_json(*burst.grant, stacks)
                .add({{"frames", call_stack_json(stacks, burst.grant->stack())}});
  }
  return Json::object({{"call", enum_json(last.call(), "CALL_")},
                       {"requested_bytes", Json::array(burst.refusals, &proto::Refusal::bytes)},
                       {"errno", value_if(last.error_number() != 0, last.error_number())},
                       {"time_ns", last.time_ns()},
                       {"fatal", burst.fatal},
                       {"aftermath", text_or_null(burst.aftermath)},
                       {"verdict", reason_key(burst.verdict.reason)},
                       {"explanation", burst.verdict.sentence},
                       {"frames", call_stack_json(stacks, last.stack())},
                       {"grant", grant}});
}

Json host_json(const proto::Postmortem::Host& host) {
  return Json::object({{"memory_bytes", host.memory_bytes()},
                       {"available_bytes", host.available_bytes()},
                       {"swap_bytes", host.swap_bytes()},
                       {"overcommit_mode", host.overcommit_mode()},
                       {"commit_limit_bytes", host.commit_limit_bytes()},
                       {"committed_bytes", host.committed_bytes()},
                       {"max_map_count", host.max_map_count()}});
}

Json rlimits_json(const proto::Postmortem::Limits& limits) {
  const auto limit = [](uint64_t bytes) { return value_if(bytes != UINT64_MAX, bytes); };
  return Json::object({{"address_space_bytes", limit(limits.address_space_bytes())},
                       {"data_bytes", limit(limits.data_bytes())},
                       {"stack_bytes", limit(limits.stack_bytes())},
                       {"locked_bytes", limit(limits.locked_bytes())}});
}

Json cgroup_json(const proto::Postmortem::Cgroup& cgroup) {
  return Json::object(
      {{"path", cgroup.path()},
       {"limiting_path", value_if(cgroup.has_limit_bytes(), cgroup.limiting_path())},
       {"limit_bytes", value_if(cgroup.has_limit_bytes(), cgroup.limit_bytes())},
       {"usage_bytes", value_if(cgroup.has_usage_bytes(), cgroup.usage_bytes())}});
}

Json neighbour_json(const proto::Postmortem::Neighbour& other) {
  return Json::object(
      {{"pid", other.pid()}, {"name", other.name()}, {"resident_bytes", other.resident_bytes()}});
}

}  // namespace

Json postmortem_json(const proto::Recording& recording, const DisplayStacks& stacks) {
  if (!recording.has_postmortem()) return {};
  const proto::Postmortem& postmortem = recording.postmortem();
  const proto::Process* found = subject_of(recording);
  const proto::Process& subject = found ? *found : proto::Process::default_instance();
  const auto burst = [&](const FailureBurst& one) { return burst_json(one, stacks); };
  const auto region = [&](const proto::Region& one) { return region_json(one, stacks); };
  return Json::object(
      {{"cause", enum_json(postmortem.cause(), "CAUSE_")},
       {"pid", value_if(postmortem.pid() != 0, postmortem.pid())},
       {"summary", cause_sentence(recording)},
       {"skipped", postmortem.skipped()},
       {"host", value_if(postmortem.has_host(), host_json(postmortem.host()))},
       {"rlimits", value_if(postmortem.has_limits(), rlimits_json(postmortem.limits()))},
       {"cgroup", value_if(postmortem.has_cgroup(), cgroup_json(postmortem.cgroup()))},
       {"neighbours", Json::array(postmortem.neighbours(), neighbour_json)},
       {"refusals", Json::array(bursts_of(recording, subject, stacks), burst)},
       {"regions", Json::array(subject.regions(), region)}});
}

}  // namespace alloctrace::report
