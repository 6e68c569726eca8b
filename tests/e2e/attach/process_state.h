// What /proc shows of the things that a tracer must leave as it found them.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <map>
#include <string>

namespace alloctrace::testing {

// The code of the files that a process has mapped, at one moment.
class MappedCode {
 public:
  explicit MappedCode(pid_t pid);

  // The padding after a file's code does not count, since the injector keeps its entry there.
  size_t changed_bytes() const;

 private:
  pid_t pid_;
  std::map<uint64_t, std::string> by_address_;
};

// Each descriptor's device and inode. Its name will not do, since ctest renames an inherited log.
std::map<std::string, std::string> descriptors_of(pid_t pid);

// A line of each thread's status, such as "SigBlk", by the thread's ID.
std::map<std::string, std::string> thread_fields(pid_t pid, const std::string& key);

// Whether the process has so many threads, each in that state, such as 'S' or 'T'.
bool has_threads_in_state(pid_t pid, size_t threads, char state);

size_t count_mappings(pid_t pid);

}  // namespace alloctrace::testing
