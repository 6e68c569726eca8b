#include <absl/strings/ascii.h>
#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "report/postmortem/failure_bursts.h"
#include "report/postmortem/postmortem.h"

namespace alloctrace::report {
namespace {

using Document = nlohmann::ordered_json;

// "oom_kill" for CAUSE_OOM_KILL. A value from a later release has no name.
std::string enum_word(const std::string& name) {
  return name.empty() ? "unspecified" : absl::AsciiStrToLower(name.substr(name.find('_') + 1));
}

template <class T>
Document value_if(bool known, const T& value) {
  return known ? Document(value) : Document();
}

Document limit_document(uint64_t bytes) { return value_if(bytes != UINT64_MAX, bytes); }

Document frames_document(const DisplayStacks& stacks, uint32_t stack) {
  Document frames = Document::array();
  for (const uint32_t index : stacks.ungrouped_stack(stack).frames) {
    const DisplayFrame& frame = stacks.frame(index);
    frames.push_back({{"name", frame.name},
                      {"file", value_if(!frame.file.empty(), frame.file)},
                      {"line", value_if(frame.line != 0, frame.line)}});
  }
  return frames;
}

Document region_document(const proto::Region& region, const DisplayStacks& stacks) {
  return {{"start", fmt::format("{:#x}", region.start())},
          {"bytes", region.end() - region.start()},
          {"from", region.has_stack() ? Document(stack_in_a_line(
                                            stacks, stacks.ungrouped_stack(region.stack()), 1))
                                      : Document()}};
}

Document episode_document(const FailureBurst& episode, const DisplayStacks& stacks) {
  const proto::Refusal& last = *episode.refusals.back();
  Document sizes = Document::array();
  for (const proto::Refusal* refusal : episode.refusals) sizes.push_back(refusal->bytes());
  Document grant;
  if (episode.grant != nullptr) {
    grant = region_document(*episode.grant, stacks);
    grant["frames"] = frames_document(stacks, episode.grant->stack());
  }
  return {{"call", enum_word(proto::Refusal::Call_Name(last.call()))},
          {"requested_bytes", sizes},
          {"errno", value_if(last.error_number() != 0, last.error_number())},
          {"time_ns", last.time_ns()},
          {"fatal", episode.fatal},
          {"aftermath", value_if(!episode.aftermath.empty(), episode.aftermath)},
          {"verdict", episode.verdict.reason},
          {"explanation", episode.verdict.sentence},
          {"frames", frames_document(stacks, last.stack())},
          {"grant", grant}};
}

void add_circumstances(const proto::Postmortem& postmortem, Document& document) {
  const auto& host = postmortem.host();
  document["host"] =
      value_if(postmortem.has_host(), Document{{"memory_bytes", host.memory_bytes()},
                                               {"available_bytes", host.available_bytes()},
                                               {"swap_bytes", host.swap_bytes()},
                                               {"overcommit_mode", host.overcommit_mode()},
                                               {"commit_limit_bytes", host.commit_limit_bytes()},
                                               {"committed_bytes", host.committed_bytes()},
                                               {"max_map_count", host.max_map_count()}});
  const auto& limits = postmortem.limits();
  document["rlimits"] =
      value_if(postmortem.has_limits(),
               Document{{"address_space_bytes", limit_document(limits.address_space_bytes())},
                        {"data_bytes", limit_document(limits.data_bytes())},
                        {"stack_bytes", limit_document(limits.stack_bytes())},
                        {"locked_bytes", limit_document(limits.locked_bytes())}});
  const auto& cgroup = postmortem.cgroup();
  document["cgroup"] = value_if(
      postmortem.has_cgroup(),
      Document{{"path", cgroup.path()},
               {"limiting_path", value_if(cgroup.has_limit_bytes(), cgroup.limiting_path())},
               {"limit_bytes", value_if(cgroup.has_limit_bytes(), cgroup.limit_bytes())},
               {"usage_bytes", value_if(cgroup.has_usage_bytes(), cgroup.usage_bytes())}});
  Document& neighbours = document["neighbours"] = Document::array();
  for (const auto& other : postmortem.neighbours()) {
    neighbours.push_back(
        {{"pid", other.pid()}, {"name", other.name()}, {"resident_bytes", other.resident_bytes()}});
  }
}

}  // namespace

std::string postmortem_json(const proto::Recording& recording, const DisplayStacks& stacks) {
  if (!recording.has_postmortem()) return "null";
  const proto::Postmortem& postmortem = recording.postmortem();
  Document document{{"cause", enum_word(proto::Postmortem::Cause_Name(postmortem.cause()))},
                    {"pid", value_if(postmortem.pid() != 0, postmortem.pid())},
                    {"summary", cause_sentence(recording)},
                    {"skipped", postmortem.skipped()}};
  add_circumstances(postmortem, document);
  Document refusals = Document::array();
  Document regions = Document::array();
  if (const proto::Process* subject = subject_of(recording)) {
    for (const FailureBurst& episode : episodes_of(recording, *subject, stacks)) {
      refusals.push_back(episode_document(episode, stacks));
    }
    for (const proto::Region& region : subject->regions()) {
      regions.push_back(region_document(region, stacks));
    }
  }
  document["refusals"] = std::move(refusals);
  document["regions"] = std::move(regions);
  return document.dump(-1, ' ', false, Document::error_handler_t::replace);
}

}  // namespace alloctrace::report
