#pragma once

#include <sys/stat.h>

#include <memory>
#include <optional>
#include <string>

#include "base/unique_fd.h"

namespace alloctrace {

// Keeps a file readable after it has been deleted or replaced, as a descriptor does, however many
// are held. RLIMIT_NOFILE bounds each table of descriptors, so once half of the process's is in
// use, further files go to threads that have tables of their own. Any thread may use it.
class HeldFile {
 public:
  HeldFile() = default;
  explicit HeldFile(UniqueFd file);

  explicit operator bool() const { return file_ || parked_; }

  UniqueFd open() const;  // for reading
  std::optional<struct stat> status() const;

 private:
  UniqueFd file_;
  std::shared_ptr<const std::string> parked_;  // its path in /proc, which closes it as it goes
};

}  // namespace alloctrace
