#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <string_view>

#include "base/addresses.h"
#include "base/result.h"
#include "base/unique_fd.h"

namespace alloctrace::os {

// The memory of one program in another process. After an exec or the exit, nothing can be read or
// written. Writes reach read-only pages too, and change only that process's copy of them.
class ProcessMemory {
 public:
  static Result<ProcessMemory> open(pid_t pid);

  // It ends early where nothing is mapped.
  std::string read(RuntimeAddress address, size_t bytes) const;
  bool write(RuntimeAddress address, std::string_view bytes) const;

  template <class T>
  std::optional<T> read_value(RuntimeAddress address) const {
    T value{};
    return read_into(address, &value, sizeof value) == sizeof value ? std::optional(value)
                                                                    : std::nullopt;
  }
  template <class T>
  bool write_value(RuntimeAddress address, const T& value) const {
    return write(address, {reinterpret_cast<const char*>(&value), sizeof value});
  }

 private:
  explicit ProcessMemory(UniqueFd file) : file_(std::move(file)) {}

  size_t read_into(RuntimeAddress address, void* place, size_t bytes) const;

  UniqueFd file_;
};

// The dynamic loader's struct r_debug; 0 if there is none.
RuntimeAddress find_loader_state(pid_t pid, const ProcessMemory& memory);

}  // namespace alloctrace::os
