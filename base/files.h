#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "base/result.h"
#include "base/unique_fd.h"

namespace alloctrace {

// Reads to the end; more than `max_bytes` is an error. `name` is for messages.
Result<std::string> read_all(int fd, size_t max_bytes, std::string_view name);
Result<std::string> read_file(const std::string& path, size_t max_bytes);
// Fewer bytes at the end of the file, and none after an error.
std::string read_at_most(int fd, uint64_t offset, size_t bytes);
Status write_all(int fd, std::string_view bytes, std::string_view name);

// A path that names what `fd` refers to, for calls that take no descriptor.
std::string path_of_fd(int fd);

}  // namespace alloctrace
