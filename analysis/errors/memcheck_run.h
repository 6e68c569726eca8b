// The files of one command that runs under valgrind's memcheck.
//
// Memcheck names a file by its PID alone, and empties it when that process execs. So each is moved
// aside as soon as it appears, and memcheck writes on through its descriptor.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <memory>
#include <string>
#include <vector>

#include "base/result.h"
#include "base/unique_fd.h"
#include "proto/recording.pb.h"

namespace alloctrace::errors {

inline constexpr size_t kMemcheckFrames = 64;
inline constexpr size_t kMaxMemcheckFileBytes = size_t{1} << 30;

class MemcheckRun {
 public:
  static Result<std::unique_ptr<MemcheckRun>> prepare();
  MemcheckRun(const MemcheckRun&) = delete;
  MemcheckRun& operator=(const MemcheckRun&) = delete;
  ~MemcheckRun();

  std::vector<std::string> command_line(const std::vector<std::string>& command, bool leaks) const;

  // Call it again and again while anything runs.
  void watch(std::chrono::milliseconds at_most);
  std::vector<pid_t> running_processes() const;

  // Adds a process for each image.
  void read_into(proto::Recording& recording) const;

 private:
  struct Image {
    pid_t pid = 0;
    uint64_t start_ns = 0;
    UniqueFd process;  // until it has ended
  };

  MemcheckRun() = default;
  std::string path_of(size_t image) const;

  std::string folder_;
  UniqueFd changes_;
  uint64_t start_ns_ = 0;
  std::vector<Image> images_;
};

}  // namespace alloctrace::errors
