#include "report/module_problems.h"

#include <absl/container/flat_hash_map.h>
#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "report/phrases.h"

namespace alloctrace::report {
namespace {

constexpr size_t kMaxProblemSentences = 20;
constexpr size_t kListedModules = 3;

// A server that fails does so for every module, so those with one problem share a sentence.
struct SharedProblem {
  std::string_view text;
  std::set<std::string_view> paths;
};

bool has_problem(const proto::Module& module) {
  return !module.problem().empty() && !module.problem_is_routine();
}

std::vector<bool> modules_in_stacks(const proto::Recording& recording, const Processes& processes) {
  std::vector<bool> modules(recording.modules().size());
  std::vector<bool> seen(recording.stacks().size());
  for (const proto::Process* process : processes) {
    for (const proto::Usage& usage : process->usage()) {
      if (seen[usage.stack()]) continue;
      seen[usage.stack()] = true;
      for (const uint32_t frame : recording.stacks(usage.stack()).frames()) {
        modules[recording.frames(frame).module()] = true;
      }
    }
  }
  return modules;
}

std::string list_of_modules(const std::set<std::string_view>& paths) {
  std::vector<std::string_view> listed(paths.begin(), paths.end());
  listed.resize(std::min(listed.size(), kListedModules));
  const size_t others = paths.size() - listed.size();
  return fmt::format("{}{}", fmt::join(listed, ", "),
                     others == 0 ? "" : " and " + counted(others, "other module"));
}

}  // namespace

std::vector<std::string> module_problems(const proto::Recording& recording,
                                         const Processes& processes) {
  if (std::ranges::none_of(recording.modules(), has_problem)) return {};
  const std::vector<bool> is_used = modules_in_stacks(recording, processes);
  std::vector<SharedProblem> problems;
  absl::flat_hash_map<std::string_view, size_t> known;
  for (int i = 0; i < recording.modules_size(); ++i) {
    const proto::Module& module = recording.modules(i);
    if (!is_used[i] || !has_problem(module)) continue;
    const auto [entry, added] = known.try_emplace(module.problem(), problems.size());
    if (added) problems.push_back({module.problem()});
    problems[entry->second].paths.insert(module.path());
  }

  std::vector<std::string> sentences;
  std::set<std::string_view> rest;
  for (const auto& [text, paths] : problems) {
    if (sentences.size() < kMaxProblemSentences) {
      sentences.push_back(
          fmt::format("The names in {} are incomplete{}.", list_of_modules(paths), because(text)));
    } else {
      rest.insert(paths.begin(), paths.end());
    }
  }
  if (!rest.empty()) {
    sentences.push_back(fmt::format("The names in {} are incomplete too.", list_of_modules(rest)));
  }
  return sentences;
}

std::vector<std::string> runtime_problems(const proto::Recording& recording,
                                          const Processes& processes) {
  const auto is_unread = [](const proto::Module& module) {
    return !module.runtime_problem().empty();
  };
  if (std::ranges::none_of(recording.modules(), is_unread)) return {};
  const std::vector<bool> is_used = modules_in_stacks(recording, processes);
  // A file's problem may have been another process's.
  const auto lacks_managed_frames = [&](const proto::Process* process) {
    return std::ranges::none_of(process->usage(), [&](const proto::Usage& usage) {
      return std::ranges::any_of(recording.stacks(usage.stack()).frames(), [&](uint32_t frame) {
        return recording.modules(recording.frames(frame).module()).kind() ==
               proto::Module::KIND_RUNTIME;
      });
    });
  };
  Processes native;
  std::ranges::copy_if(processes, std::back_inserter(native), lacks_managed_frames);
  const std::vector<bool> is_used_natively = modules_in_stacks(recording, native);
  std::set<std::string> sentences;
  for (int i = 0; i < recording.modules_size() && sentences.size() < kMaxProblemSentences; ++i) {
    const proto::Module& module = recording.modules(i);
    if (!(module.runtime().empty() ? is_used : is_used_natively)[i] || !is_unread(module)) continue;
    sentences.insert(module.runtime().empty()
                         ? fmt::format("The frames in {} have no names{}.", module.path(),
                                       because(module.runtime_problem()))
                         : fmt::format("Only native frames are shown for {} ({}){}.",
                                       module.runtime(), module.path(),
                                       because(module.runtime_problem())));
  }
  return {sentences.begin(), sentences.end()};
}

}  // namespace alloctrace::report
