#include "report/errors/error_list.h"

#include <algorithm>
#include <map>

#include "report/phrases.h"

namespace alloctrace::report {
namespace {

using proto::MemoryError;
using proto::Process;

// A wrapper of the allocator's may be what is at fault, so no frame gives way to its caller.
Options with_every_frame(const Options& options) {
  return {.lines = true,
          .allocator_frames = true,
          .interpreter_frames = options.interpreter_frames,
          .focus = options.focus};
}

ErrorStack error_stack(const ErrorList& list, uint32_t index) {
  ErrorStack shown{list.stacks.ungrouped_stack(index)};
  const proto::Stack& recorded = stack_at(list.recording, index);
  const auto called = recorded.frames().begin() + recorded.allocator_frames();
  std::vector<uint32_t>& frames = shown.stack.frames;
  auto caller = frames.begin();
  for (; frames.end() - caller > 1; ++caller) {
    const DisplayFrame& frame = list.stacks.frame(*caller);
    if (std::find(recorded.frames().begin(), called, frame.frame) == called &&
        !frame.name.starts_with("operator new") && !frame.name.starts_with("operator delete") &&
        frame.name != "__restore_rt" &&
        !list.stacks.module(frame).path().ends_with("/liballoctrace.so")) {
      break;
    }
    if (frame.named) shown.call = public_name(frame.name);
  }
  frames.erase(frames.begin(), caller);
  return shown;
}

// A block is checked wherever the process happens to be when it leaves the quarantine or exits.
bool tells_where(const MemoryError& error) {
  return error.found() != MemoryError::FOUND_AFTER_QUARANTINE &&
         error.found() != MemoryError::FOUND_AT_EXIT;
}

std::vector<uint32_t> key_of(const ErrorList& list, const ErrorRow& row) {
  std::vector<uint32_t> key{static_cast<uint32_t>(row.first->kind())};
  for (const std::optional<ErrorStack>& shown : row.stacks) {
    key.push_back(0);
    if (!shown) continue;
    for (const uint32_t frame : shown->stack.frames) key.push_back(list.stacks.frame(frame).label);
  }
  return key;
}

std::vector<Warning> warnings_of(const ErrorList& list) {
  std::map<std::string_view, Processes> by_problem;
  for (const Process* process : list.processes) {
    const std::string& problem = process->error_check().problem();
    if (!problem.empty()) by_problem[problem].push_back(process);
    if (process->fate() == Process::FATE_RUNNING)
      by_problem["it was still running when the recording ended"].push_back(process);
  }
  std::vector<Warning> warnings;
  warnings.reserve(by_problem.size());
  for (const auto& [problem, group] : by_problem) {
    warnings.push_back({"error_check", fmt::format("The check of {} is incomplete{}.",
                                                   describe_all(group), because(problem))});
  }
  if (const uint64_t lost = list.recording.losses().processes(); lost > 0) {
    warnings.push_back(
        {"error_check", fmt::format("The tracer could not follow {}.", counted(lost, "process"))});
  }
  const Processes killed = those_that(list.processes, [](const Process& process) {
    return process.fate() == Process::FATE_KILLED &&
           process.error_check().tool() == proto::ErrorCheck::TOOL_HOOKS &&
           !process.error_check().checked_at_crash();
  });
  if (!killed.empty()) {
    warnings.push_back(
        {"killed", fmt::format("{} ended {}, so the blocks that were still live or "
                               "in quarantine were not checked.",
                               signal_word(killed.front()->signal()), describe_all(killed))});
  }
  const Processes with_operators = those_that(
      list.processes, [](const Process& one) { return one.error_check().has_own_operators(); });
  if (!with_operators.empty()) {
    warnings.push_back({"own_operators",
                        fmt::format("Mismatched frees and wrong sizes cannot be told in {}, which "
                                    "has an operator new of its own.",
                                    describe_all(with_operators))});
  }
  return warnings;
}

}  // namespace

ErrorList::ErrorList(const proto::Recording& whole, Processes chosen, const Options& options)
    : recording(whole), processes(std::move(chosen)), stacks(recording, with_every_frame(options)) {
  std::optional<DisplayStacks> ignoring;
  if (options.ignore) ignoring.emplace(recording, Options{.ignore = options.ignore});
  const auto passes_filters = [&](const MemoryError& error) {
    const std::vector<uint32_t> all = proto::stacks_of(error);
    return (!options.focus ||
            std::ranges::any_of(all, [&](uint32_t one) { return stacks.passes_filters(one); })) &&
           (!ignoring ||
            std::ranges::all_of(all, [&](uint32_t one) { return ignoring->passes_filters(one); }));
  };
  std::map<std::vector<uint32_t>, size_t> places;
  for (const Process* process : processes) {
    suppressed += process->error_check().suppressed();
    for (const MemoryError& error : process->error_check().errors()) {
      ErrorRow found{&error};
      auto slots = proto::stack_slots_of(error);
      if (!tells_where(error)) slots[proto::kSeenStack].reset();
      for (size_t i = 0; i < slots.size(); ++i) {
        if (const std::optional<uint32_t> slot = slots.at(i))
          found.stacks.at(i) = error_stack(*this, *slot);
      }
      const auto [place, added] = places.try_emplace(key_of(*this, found), rows.size());
      if (added) rows.push_back(std::move(found));
      ErrorRow& row = rows[place->second];
      row.count += error.count();
      row.bytes += error.bytes();
      if (row.processes.empty() || row.processes.back() != process)
        row.processes.push_back(process);
    }
  }
  left_out = std::erase_if(rows, [&](const ErrorRow& row) { return !passes_filters(*row.first); });
  warnings = warnings_of(*this);
}

bool ErrorList::is_incomplete() const {
  return std::ranges::count(warnings, "error_check", &Warning::kind) != 0;
}

bool has_error_check(const Processes& processes) {
  return std::ranges::any_of(processes, &Process::has_error_check);
}

bool is_from_memcheck(const proto::Recording& recording) {
  return !recording.processes().empty() &&
         recording.processes(0).error_check().tool() == proto::ErrorCheck::TOOL_MEMCHECK;
}

}  // namespace alloctrace::report
