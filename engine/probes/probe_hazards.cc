#include "engine/probes/probe_hazards.h"

#include "os/process.h"

namespace alloctrace::engine {

bool has_debugger(uint32_t pid) {
  const auto status = os::read_status(static_cast<pid_t>(pid));
  if (!status || status->ptracer == 0) return false;
  const auto ptracer = os::read_status(status->ptracer);
  if (!ptracer) return false;
  std::string name = ptracer->name;
  name.resize(16);
  return is_harmless_ptracer(name.data()) == 0;
}

std::string find_probe_hazard(uint32_t pid, const std::vector<FileProbesRef>& probes) {
  if (probes.empty()) return "";
  if (has_debugger(pid)) return kHasDebugger;
  for (const FileProbesRef& file : probes) {
    std::string exposure = file->breakpoints->exposure_in(static_cast<pid_t>(pid));
    if (!exposure.empty()) return exposure;
  }
  return "";
}

}  // namespace alloctrace::engine
