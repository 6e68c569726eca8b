#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "base/result.h"
#include "base/unique_fd.h"

namespace alloctrace {

// Reads to the end; more than `max_bytes` is an error. `name` is for messages.
Result<std::string> read_all(int fd, size_t max_bytes, std::string_view name);
Result<std::string> read_file(const std::string& path, size_t max_bytes);
Status write_all(int fd, std::string_view bytes, std::string_view name);

// A path that names what `fd` refers to, for calls that take no descriptor.
std::string path_of_fd(int fd);

// An output that is known to be writable before the work begins, and that replaces an earlier
// file only once it is whole. Devices, pipes and /dev/stdout are written in place.
class OutputFile {
 public:
  static Result<OutputFile> create(const std::string& path);

  Status commit(std::string_view bytes);
  const std::string& path() const { return path_; }

 private:
  OutputFile(std::string path, std::string destination, UniqueFd in_place)
      : path_(std::move(path)),
        destination_(std::move(destination)),
        in_place_(std::move(in_place)) {}

  std::string path_;         // as the user gave it
  std::string destination_;  // with symbolic links followed
  UniqueFd in_place_;
};

}  // namespace alloctrace
