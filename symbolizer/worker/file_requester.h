#pragma once

#include <functional>
#include <string_view>

#include "base/unique_fd.h"

namespace alloctrace::symbolizer {

// The worker cannot open anything, so in mid-request it asks its parent for further files.
class FileRequester {
 public:
  virtual ~FileRequester() = default;

  // Empty when the parent has no such file.
  virtual UniqueFd request_file(std::string_view question) = 0;
};

// The parent's side. `question` comes from the worker, so it is untrusted.
using FileProvider = std::function<UniqueFd(std::string_view question)>;

}  // namespace alloctrace::symbolizer
