#include "cli/terminal.h"

#include <fmt/chrono.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <ctime>

#include "base/files.h"
#include "base/text.h"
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

bool is_same_file(const std::string& one, const std::string& other) {
  struct stat a {};
  struct stat b {};
  return stat(one.c_str(), &a) == 0 && stat(other.c_str(), &b) == 0 && !S_ISCHR(a.st_mode) &&
         a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

Status save_with_summary(const proto::Recording& recording, const Result<std::string>& bytes,
                         OutputFile& output) {
  const bool takes_stdout = is_same_file(output.path(), path_of_fd(STDOUT_FILENO));
  Status saved = bytes.and_then([&](const std::string& file) { return output.commit(file); });
  static_cast<void>(print_summary(recording, takes_stdout ? STDERR_FILENO : STDOUT_FILENO));
  if (saved)
    tell(fmt::format("wrote {}; see more with `alloctrace report`", printable(output.path())));
  return saved;
}

Status print_summary(const proto::Recording& recording, int fd) {
  return report::render(recording, {.columns = columns_of(fd)}).and_then([&](const auto& text) {
    return write_all(fd, text, "the report");
  });
}

std::string default_output(std::string name, pid_t pid) {
  std::ranges::replace_if(
      name,
      [](unsigned char c) { return c > '~' || (std::isalnum(c) == 0 && c != '-' && c != '+'); },
      '_');
  if (name.starts_with('-')) name[0] = '_';
  if (pid != 0) name += fmt::format(".{}", pid);
  return fmt::format("{}.{:%Y%m%d-%H%M%S}.alloctrace", name, fmt::localtime(time(nullptr)));
}

}  // namespace alloctrace::cli
