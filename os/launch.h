#pragma once

#include <sys/resource.h>
#include <sys/types.h>

#include <csignal>
#include <optional>
#include <string>
#include <vector>

#include "base/result.h"
#include "base/unique_fd.h"

namespace alloctrace::os {

// What the tracer changes in itself, and its command must not inherit.
struct Inheritance {
  static Inheritance current();

  rlimit descriptors{};
  sigset_t blocked{};
  sigset_t ignored{};
  std::optional<std::vector<std::string>> environment;  // in place of the tracer's own
};

// A child that waits to exec a command. If the tracer dies first, the command never runs.
class Launch {
 public:
  static Result<Launch> prepare(const std::vector<std::string>& command,
                                const Inheritance& inheritance);

  pid_t pid() const { return pid_; }
  void go();

  // Returns the wait status.
  int await_exit() const;

  // Once the child has ended: the error number of an exec that failed, or 0.
  int exec_error() const;

 private:
  Launch(pid_t pid, UniqueFd channel) : pid_(pid), channel_(std::move(channel)) {}

  pid_t pid_;
  UniqueFd channel_;
};

}  // namespace alloctrace::os
