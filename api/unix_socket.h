#pragma once

#include <sys/types.h>

#include <string>

#include "base/result.h"
#include "base/unique_fd.h"

namespace alloctrace::api {

inline constexpr const char* kDefaultSocketPath = "/run/alloctrace/api.sock";

// False when there is no socket at `path`, or one that nothing listens on any more.
Result<bool> is_listened_on(const std::string& path);

// A listening socket's file, which is removed with this object.
class SocketFile {
 public:
  // Creates the folder if need be, and the socket with mode 0666. A socket that a dead or dying
  // daemon left is replaced; anything else at `path` is an error.
  static Result<SocketFile> listen(const std::string& path);

  SocketFile(SocketFile&&) = default;
  ~SocketFile();

  UniqueFd take_listener() { return std::move(listener_); }

 private:
  SocketFile(std::string path, UniqueFd file, UniqueFd listener)
      : path_(std::move(path)), file_(std::move(file)), listener_(std::move(listener)) {}

  std::string path_;
  UniqueFd file_;  // pins the inode, so that a successor's socket cannot be mistaken for it
  UniqueFd listener_;
};

}  // namespace alloctrace::api
