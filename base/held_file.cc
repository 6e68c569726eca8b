#include "base/held_file.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <linux/close_range.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <filesystem>
#include <list>
#include <mutex>

#include "base/task_thread.h"

namespace alloctrace {
namespace {

// A thread whose only job is to have a table of descriptors.
class DescriptorTable {
 public:
  DescriptorTable() {
    thread_.run([this] {
      if (syscall(SYS_close_range, 0, ~0U, CLOSE_RANGE_UNSHARE) != 0) return;
      std::error_code failed;
      folder_ = std::filesystem::canonical("/proc/thread-self/fd", failed);
    });
  }

  bool works() const { return !folder_.empty(); }

  // Null if the table is full. /proc/self has the table that the other threads share.
  std::shared_ptr<const std::string> copy(int fd) {
    int copied = -1;
    thread_.run([&] { copied = open(fmt::format("/proc/self/fd/{}", fd).c_str(), O_PATH); });
    if (copied < 0) return nullptr;
    return {new std::string(fmt::format("{}/{}", folder_, copied)),
            [this, copied](const std::string* path) {
              thread_.post([copied] { close(copied); });
              delete path;
            }};
  }

 private:
  std::string folder_;
  TaskThread thread_{"held-files", SIZE_MAX};
};

std::shared_ptr<const std::string> park_descriptor(int fd) {
  constexpr size_t kMaxTables = 64;
  static std::mutex mutex;
  static auto& tables = *new std::list<DescriptorTable>;  // a file may outlive static objects
  const std::lock_guard lock(mutex);
  for (DescriptorTable& table : tables) {
    if (!table.works()) return nullptr;
    if (auto path = table.copy(fd)) return path;
  }
  return tables.size() < kMaxTables && tables.emplace_front().works() ? tables.front().copy(fd)
                                                                      : nullptr;
}

}  // namespace

// A new descriptor has the lowest free number, and so tells how full the table is.
HeldFile::HeldFile(UniqueFd file) : file_(std::move(file)) {
  rlimit limit{};
  if (!file_ || getrlimit(RLIMIT_NOFILE, &limit) != 0 ||
      static_cast<rlim_t>(file_.get()) < limit.rlim_cur / 2) {
    return;
  }
  parked_ = park_descriptor(file_.get());
  if (parked_) file_.reset();
}

UniqueFd HeldFile::open() const {
  return UniqueFd(parked_ ? ::open(parked_->c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)
                          : fcntl(file_.get(), F_DUPFD_CLOEXEC, 0));
}

std::optional<struct stat> HeldFile::status() const {
  struct stat info {};
  const int result = parked_ ? stat(parked_->c_str(), &info) : fstat(file_.get(), &info);
  return result == 0 ? std::optional(info) : std::nullopt;
}

}  // namespace alloctrace
