#include "report/phrases.h"

#include <fmt/format.h>

#include <cstring>

#include "base/units.h"

namespace alloctrace::report {

std::string describe(const proto::Process& process) {
  const bool nested = process.namespace_pid() != 0 && process.namespace_pid() != process.pid();
  return fmt::format("{} (PID {}{})", process.name(), process.pid(),
                     nested ? fmt::format(", {} in its namespace", process.namespace_pid()) : "");
}

std::string describe_all(const Processes& processes) {
  const std::string first = describe(*processes.front());
  const size_t others = processes.size() - 1;
  return others == 0 ? first : fmt::format("{} and {}", first, counted(others, "other process"));
}

std::string because(std::string_view problem) {
  if (problem.ends_with('.')) problem.remove_suffix(1);
  return problem.empty() ? "" : fmt::format(": {}", problem);
}

std::string counted(Sum count, std::string_view noun) {
  const std::string_view ending = count == 1 ? "" : noun.ends_with('s') ? "es" : "s";
  return fmt::format(
      "{} {}{}", count > UINT64_MAX ? decimal(count) : format_count(static_cast<uint64_t>(count)),
      noun, ending);
}

std::string_view mapping_call_word(proto::Refusal::Call call) {
  switch (call) {
    case proto::Refusal::CALL_MMAP: return "mmap";
    case proto::Refusal::CALL_MREMAP: return "mremap";
    case proto::Refusal::CALL_BRK: return "brk";
    case proto::Refusal::CALL_MPROTECT: return "mprotect";
    default: return {};
  }
}

std::string signal_word(uint32_t signal) {
  const char* name = sigabbrev_np(static_cast<int>(signal));
  return name != nullptr ? fmt::format("SIG{}", name) : fmt::format("signal {}", signal);
}

}  // namespace alloctrace::report
