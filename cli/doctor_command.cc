#include "cli/commands.h"
#include "cli/terminal.h"
#include "sources/ebpf/checks.h"

namespace alloctrace::cli {
namespace {

using Verdict = ebpf::Check::Verdict;

const char* label_of(Verdict verdict) {
  switch (verdict) {
    case Verdict::kPassed: return "ok";
    case Verdict::kLimited: return "note";
    case Verdict::kFailed: return "FAIL";
    default: return "-";
  }
}

}  // namespace

int doctor_command() {
  std::string text;
  bool healthy = true;
  for (const ebpf::Check& check : ebpf::run_checks()) {
    text += fmt::format("{:<5} {:<14} {}\n", label_of(check.verdict), check.name, check.finding);
    if (!check.remedy.empty()) text += fmt::format("{:<20} to mend it: {}\n", "", check.remedy);
    healthy = healthy && check.verdict != Verdict::kFailed;
  }
  text += healthy ? "\nThis machine can trace.\n"
                  : "\nBPF will not work until that is mended. `alloctrace run` can still record a "
                    "heap, and `alloctrace report` works.\n";
  return print(text) == kExitOk && healthy ? kExitOk : kExitFailure;
}

}  // namespace alloctrace::cli
