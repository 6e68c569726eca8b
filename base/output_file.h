#pragma once

#include <string>
#include <string_view>

#include "base/result.h"
#include "base/unique_fd.h"

namespace alloctrace {

// A file that a command saves. It is known to be writable before the work begins, and replaces an
// earlier file only once it is whole.
//
// Recordings and reports hold command lines and addresses, so the file has mode 0600, and under
// sudo belongs to the calling user. A link or special file in the path is an error unless it is
// ours, root's or that caller's. Devices, pipes and /dev/stdout are written in place.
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
