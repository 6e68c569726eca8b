#include "tests/e2e/attach/process_state.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <numeric>
#include <sstream>
#include <stdexcept>

#include "base/files.h"
#include "base/unique_fd.h"

namespace alloctrace::testing {
namespace {

constexpr size_t kPaddingBytes = 128;
constexpr size_t kLargestProcFile = 1 << 20;

std::string read_maps(pid_t pid) {
  return read_file(fmt::format("/proc/{}/maps", pid), kLargestProcFile).value();
}

std::string read_memory(pid_t pid, uint64_t address, size_t bytes) {
  const UniqueFd memory(open(fmt::format("/proc/{}/mem", pid).c_str(), O_RDONLY | O_CLOEXEC));
  std::string content(bytes, '\0');
  if (pread(memory.get(), content.data(), bytes, static_cast<off_t>(address)) !=
      static_cast<ssize_t>(bytes)) {
    throw std::runtime_error(fmt::format("cannot read process {} at {:#x}", pid, address));
  }
  return content;
}

}  // namespace

MappedCode::MappedCode(pid_t pid) : pid_(pid) {
  std::istringstream lines(read_maps(pid));
  for (std::string line; std::getline(lines, line);) {
    if (line.find(" r-xp ") == std::string::npos || line.find(" /") == std::string::npos) continue;
    const uint64_t start = std::stoull(line, nullptr, 16);
    const uint64_t end = std::stoull(line.substr(line.find('-') + 1), nullptr, 16);
    by_address_[start] = read_memory(pid, start, end - start - kPaddingBytes);
  }
}

size_t MappedCode::changed_bytes() const {
  size_t changed = 0;
  for (const auto& [address, before] : by_address_) {
    const std::string now = read_memory(pid_, address, before.size());
    if (now == before) continue;
    changed = std::inner_product(now.data(), now.data() + now.size(), before.data(), changed,
                                 std::plus(), std::not_equal_to());
  }
  return changed;
}

std::map<std::string, std::string> descriptors_of(pid_t pid) {
  std::map<std::string, std::string> files;
  for (const auto& entry : std::filesystem::directory_iterator(fmt::format("/proc/{}/fd", pid))) {
    struct stat file {};
    stat(entry.path().c_str(), &file);
    files[entry.path().filename()] = fmt::format("{}:{}", file.st_dev, file.st_ino);
  }
  return files;
}

std::map<std::string, std::string> thread_fields(pid_t pid, const std::string& key) {
  std::map<std::string, std::string> fields;
  for (const auto& task : std::filesystem::directory_iterator(fmt::format("/proc/{}/task", pid))) {
    const auto status = read_file(task.path() / "status", kLargestProcFile);
    if (!status) continue;  // the thread has ended
    const size_t start = status->find(key + ":\t") + key.size() + 2;
    fields[task.path().filename()] = status->substr(start, status->find('\n', start) - start);
  }
  return fields;
}

bool has_threads_in_state(pid_t pid, size_t threads, char state) {
  const auto states = thread_fields(pid, "State");
  return states.size() == threads &&
         std::ranges::all_of(states, [&](auto& entry) { return entry.second.starts_with(state); });
}

size_t count_mappings(pid_t pid) { return std::ranges::count(read_maps(pid), '\n'); }

}  // namespace alloctrace::testing
