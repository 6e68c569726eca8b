#pragma once

#include <span>
#include <string>
#include <string_view>

#include "base/result.h"
#include "symbolizer/worker/file_requester.h"

namespace alloctrace::symbolizer {

// Runs in the worker: answers a proto::NamingRequest with a proto::NamingReply.
Result<std::string> serve_naming(std::string_view request, std::span<const int> fds,
                                 FileRequester& ask);

}  // namespace alloctrace::symbolizer
