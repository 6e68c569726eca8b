#include "sources/ebpf/preemption.h"

#include <sys/utsname.h>

#include <cstdlib>
#include <sstream>

#include "os/self.h"

namespace alloctrace::ebpf {
namespace {

bool is_preemptible(const KernelBuild& build) {
  const auto has = [](const std::string& text, const char* part) {
    return text.find(part) != std::string::npos;
  };
  if (!has(build.version, " PREEMPT_DYNAMIC")) return has(build.version, " PREEMPT");
  std::string mode;
  std::istringstream words(build.command_line);
  for (std::string word; words >> word && word != "--";) {
    if (word.starts_with("preempt=")) mode = word;
  }
  if (!mode.empty()) return mode == "preempt=full" || mode == "preempt=lazy";
  return has(build.config, "\nCONFIG_PREEMPT=y") || has(build.config, "\nCONFIG_PREEMPT_LAZY=y");
}

}  // namespace

KernelBuild KernelBuild::of_this_machine() {
  utsname system{};
  uname(&system);
  return {system.release, system.version, os::read_kernel_command_line(),
          os::read_kernel_config(system.release)};
}

// From Linux 7.0 programs on tracepoints can be preempted too.
bool only_tracepoints_are_lossless(const KernelBuild& build) {
  return std::strtol(build.release.c_str(), nullptr, 10) < 7 && is_preemptible(build);
}

}  // namespace alloctrace::ebpf
