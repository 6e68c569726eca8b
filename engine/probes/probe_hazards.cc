#include "engine/probes/probe_hazards.h"

#include <algorithm>

#include "engine/injected_copies.h"
#include "os/process.h"
#include "os/stopped_process.h"

namespace alloctrace::engine {
namespace {

// With 16 bytes, which are zeros if the thread has none.
std::string name_of_ptracer(pid_t thread) {
  const auto ptracer = os::Fields(os::read_proc_file(thread, "status")).number("TracerPid");
  std::string name = ptracer != 0 ? os::read_proc_file(static_cast<pid_t>(ptracer), "comm") : "";
  name.resize(std::min(name.find('\n'), name.size()));
  name.resize(16);
  return name;
}

bool is_debugger(const std::string& name) {
  return name[0] != '\0' && is_harmless_ptracer(name.data()) == 0 &&
         is_arriving_injector(name.data()) == 0;
}

// A breakpoint in the middle of a jump would send the process astray.
std::string find_hooks(uint32_t pid) {
  for (const pid_t thread : os::list_threads(static_cast<pid_t>(pid))) {
    const std::string ptracer = name_of_ptracer(thread);
    if (is_arriving_injector(ptracer.data()) != 0 || ptracer.starts_with(os::kInjector))
      return kGetsHooks;
  }
  const bool has_jumps =
      std::ranges::any_of(find_injected_copies(static_cast<pid_t>(pid)),
                          [](const InjectedCopy& copy) { return copy.header.jump_count != 0; });
  return has_jumps ? "it has hooks in its allocator, which `alloctrace detach` takes out when no "
                     "capture is using them"
                   : "";
}

}  // namespace

std::string find_probe_hazard(uint32_t pid, const std::vector<FileProbesRef>& probes) {
  if (probes.empty()) return "";
  if (is_debugger(name_of_ptracer(static_cast<pid_t>(pid)))) return kHasDebugger;
  if (std::ranges::count(probes, ProbeKinds::kHeap, &FileProbes::kinds) != 0) {
    if (std::string hooks = find_hooks(pid); !hooks.empty()) return hooks;
  }
  for (const FileProbesRef& file : probes) {
    std::string exposure = file->breakpoints->exposure_in(static_cast<pid_t>(pid));
    if (!exposure.empty()) return exposure;
  }
  return "";
}

}  // namespace alloctrace::engine
