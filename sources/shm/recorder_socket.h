#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "abi/recorder.h"
#include "base/result.h"
#include "base/unique_fd.h"

namespace alloctrace::shm {

// Where recorders connect. The socket is in the abstract namespace, so that it can be reached after
// a chroot or a change of user and leaves no file behind. Anyone can connect there, so a process
// must know a secret from the command's environment.
class RecorderSocket {
 public:
  static Result<RecorderSocket> listen();

  // NAME=VALUE, for the command's environment.
  std::string variable() const;

  struct Caller {
    UniqueFd connection;
    pid_t pid = 0;
    uint32_t forked_from = 0;
  };

  // Nothing once `stop_fd` is readable.
  std::optional<Caller> await_caller(int stop_fd);

  void welcome(const Caller& caller, int control_fd, int region_fd) const;

 private:
  RecorderSocket(UniqueFd listener, const recorder_address& address)
      : listener_(std::move(listener)), address_(address) {}

  std::optional<Caller> read_hello(UniqueFd connection) const;

  UniqueFd listener_;
  recorder_address address_;
  std::vector<UniqueFd> silent_;  // connections that have yet to say hello, oldest first
};

}  // namespace alloctrace::shm
