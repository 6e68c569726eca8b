#pragma once

#include <fmt/core.h>

#include <cerrno>
#include <string>
#include <tl/expected.hpp>
#include <utility>

namespace alloctrace {

enum class ErrorKind {
  kInvalid,      // the request or its input is wrong
  kNotFound,     // no such process, file or capture
  kDenied,       // missing privilege
  kUnsupported,  // the kernel or the target lacks something
  kLimit,        // past a stated limit or deadline
  kSystem,       // anything else that the system refused
};

// `message` says what failed, on what, and what to do about it. It is shown to users as it is.
struct Error {
  ErrorKind kind = ErrorKind::kSystem;
  std::string message;
};

template <class T>
using Result = tl::expected<T, Error>;
using Status = Result<void>;
using Failure = tl::unexpected<Error>;

inline Failure fail(Error error) { return Failure(std::move(error)); }

template <class... Args>
Failure fail(ErrorKind kind, fmt::format_string<Args...> format, Args&&... args) {
  return fail(Error{kind, fmt::format(format, std::forward<Args>(args)...)});
}

// "`what`: <the text of `code`>", with the kind that suits `code`.
Error system_error(int code, const std::string& what);

template <class... Args>
Failure fail_errno(fmt::format_string<Args...> format, Args&&... args) {
  const int code = errno;
  return fail(system_error(code, fmt::format(format, std::forward<Args>(args)...)));
}

}  // namespace alloctrace
