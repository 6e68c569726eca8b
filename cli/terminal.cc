#include "cli/terminal.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>

#include "base/files.h"
#include "report/report.h"

namespace alloctrace::cli {

void tell(std::string_view message) {
  static_cast<void>(write_all(STDERR_FILENO, fmt::format("alloctrace: {}\n", message), "stderr"));
}

int failure(const Error& error) {
  tell(error.message);
  return kExitFailure;
}

int print(const Result<std::string>& output) {
  const Status written = output.and_then(
      [](const std::string& text) { return write_all(STDOUT_FILENO, text, "standard output"); });
  return written ? kExitOk : failure(written.error());
}

size_t columns_of(int fd) {
  winsize size{};
  if (ioctl(fd, TIOCGWINSZ, &size) != 0 || size.ws_col == 0) return report::Options().columns;
  return std::max<size_t>(size.ws_col, 60);
}

Status print_summary(const proto::Recording& recording, int fd) {
  return report::render(recording, {.columns = columns_of(fd)}).and_then([&](const auto& text) {
    return write_all(fd, text, "the report");
  });
}

}  // namespace alloctrace::cli
