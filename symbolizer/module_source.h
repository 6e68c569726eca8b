#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "base/held_file.h"

namespace alloctrace::symbolizer {

namespace names {
class Debuginfod;
}

// Where the names of one module can be read. The descriptors stay the caller's.
struct ModuleSource {
  // For a file: the file, open for reading. For generated code: the process's perf map.
  // -1 when there is none, as when a recording is named from build IDs alone.
  int fd = -1;
  // The root folder of a process that mapped it (O_PATH), in which debug files are looked for
  // before the tracer's own; -1 for the tracer's own alone.
  int root_fd = -1;
  const HeldFile* held = nullptr;  // in place of `fd`, where there may be too many to have open
};

struct DebugSearch {
  std::vector<std::string> debug_dirs;                    // searched before /usr/lib/debug
  std::vector<std::string> debuginfod_urls;               // empty: the network is never used
  std::chrono::milliseconds debuginfod_deadline{30'000};  // for all modules of one recording
  std::string debuginfod_cache_dir;                       // empty: the user's cache folder
  uint64_t debuginfod_cache_bytes = uint64_t{2} << 30;
  // A client that outlasts one recording, with its deadline and its list of failed servers.
  // Without it, each recording gets a new one.
  std::shared_ptr<names::Debuginfod> debuginfod;
  bool wants_short_names = false;  // see proto::Location
};

}  // namespace alloctrace::symbolizer
