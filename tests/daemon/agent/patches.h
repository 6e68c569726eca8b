// Whether a process has breakpoints in its code, by its own memory.
#pragma once

#include <fcntl.h>

#include "tests/daemon/agent/drill.h"

namespace alloctrace::testing {

// How many bytes of the process's libc code differ from the file.
inline size_t patched_bytes(pid_t pid) {
  std::istringstream maps(read_file(fmt::format("/proc/{}/maps", pid), kMib).value());
  for (std::string line; std::getline(maps, line);) {
    if (!line.ends_with("/libc.so.6") || line.find(" r-xp ") == std::string::npos) continue;
    uint64_t start = 0, end = 0, offset = 0;
    char dash = 0;
    std::string permissions;
    std::istringstream(line) >> std::hex >> start >> dash >> end >> permissions >> offset;
    const std::string file = read_file(line.substr(line.find('/')), 64 * kMib).value();
    std::string code(end - start, '\0');
    const UniqueFd memory(open(fmt::format("/proc/{}/mem", pid).c_str(), O_RDONLY | O_CLOEXEC));
    EXPECT_EQ(pread(memory.get(), code.data(), code.size(), static_cast<off_t>(start)),
              code.size());
    size_t differences = 0;
    for (size_t i = 0; i < code.size(); ++i) differences += code[i] != file[offset + i] ? 1 : 0;
    return differences;
  }
  throw std::runtime_error("the process has no libc");
}

inline bool is_unpatched_soon(pid_t pid) {
  return eventually([pid] { return patched_bytes(pid) == 0; });
}

}  // namespace alloctrace::testing
