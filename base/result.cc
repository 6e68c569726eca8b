#include "base/result.h"

#include <system_error>

namespace alloctrace {
namespace {

ErrorKind kind_of(int code) {
  switch (code) {
    case ENOENT:
    case ESRCH: return ErrorKind::kNotFound;
    case EACCES:
    case EPERM: return ErrorKind::kDenied;
    case ENOSYS:
    case EOPNOTSUPP: return ErrorKind::kUnsupported;
    default: return ErrorKind::kSystem;
  }
}

}  // namespace

Error system_error(int code, const std::string& what) {
  return {kind_of(code), what + ": " + std::generic_category().message(code)};
}

}  // namespace alloctrace
