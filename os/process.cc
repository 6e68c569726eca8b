#include "os/process.h"

#include <dirent.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <set>

#include "base/c_handle.h"
#include "base/clock.h"
#include "base/deleted_path.h"
#include "base/files.h"
#include "base/in_root.h"
#include "base/private_mount.h"
#include "base/text.h"
#include "os/proc_text.h"

namespace alloctrace::os {
namespace {

constexpr size_t kMaxStatusBytes = size_t{4} << 20;
constexpr size_t kArgumentBytesKept = 4096;
constexpr uint64_t kKernelThreadFlag = 0x00200000;

bool has_memory(pid_t thread) {
  char first = 0;
  return readlink(fmt::format("/proc/{}/exe", thread).c_str(), &first, 1) > 0;
}

// /proc/PID/stat. The name stands in brackets and may hold anything, so the fields are counted from
// its end.
struct Stat {
  std::string name;
  char state = 0;
  uint64_t flags = 0;
  uint64_t start_ticks = 0;
  uint64_t start_stack = 0;
  uint64_t start_brk = 0;
  int wait_status = 0;
};

std::optional<Stat> read_stat(pid_t pid) {
  const std::string text = read_proc_file(pid, "stat");
  const size_t open = text.find('(');
  const size_t close = text.rfind(") ");
  if (open == std::string::npos || close == std::string::npos) return std::nullopt;
  Stat stat{text.substr(open + 1, close - open - 1), text[close + 2]};
  std::string_view fields = std::string_view(text).substr(close + 2);
  for (int skipped = 0; skipped < 6; ++skipped) take_until(fields, ' ');
  stat.flags = to_number(fields);
  for (int skipped = 0; skipped < 13; ++skipped) take_until(fields, ' ');
  stat.start_ticks = to_number(fields);
  for (int skipped = 0; skipped < 6; ++skipped) take_until(fields, ' ');
  stat.start_stack = to_number(fields);
  for (int skipped = 0; skipped < 19; ++skipped) take_until(fields, ' ');
  stat.start_brk = to_number(fields);
  for (int skipped = 0; skipped < 5; ++skipped) take_until(fields, ' ');
  stat.wait_status = static_cast<int>(to_number(fields));
  return stat;
}

void set_memory(const Fields& fields, ProcessStatus& status) {
  if (fields.find("RssAnon")) status.anonymous_bytes = fields.bytes("RssAnon");
  status.file_bytes = fields.bytes("RssFile") + fields.bytes("RssShmem");
  status.swap_bytes = fields.bytes("VmSwap");
}

bool has_inode(const UniqueFd& fd, uint64_t inode) {
  struct statx info {};
  return fd && statx(fd.get(), "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_INO, &info) == 0 &&
         info.stx_ino == inode;
}

UniqueFd find_path(const std::string& path) {
  return UniqueFd(open(path.c_str(), O_PATH | O_CLOEXEC));
}

std::string link_of_range(const std::string& folder, const MappedCode& mapping) {
  return fmt::format("{}/map_files/{:x}-{:x}", folder, mapping.start.value, mapping.end.value);
}

UniqueFd find_by_range(const std::string& folder, const MappedCode& mapping) {
  return find_path(link_of_range(folder, mapping));
}

UniqueFd find_mapped_file(pid_t pid, const MappedCode& mapping) {
  const std::string folder = process_folder(pid);
  UniqueFd found = find_by_range(folder, mapping);
  if (has_inode(found, mapping.inode)) return found;
  // On an overlay of several file systems `stat` has inode numbers of its own; the name must do.
  std::error_code gone;
  if (found && std::filesystem::read_symlink(path_of_fd(found.get()), gone) == mapping.path) {
    return found;
  }

  // The range has been split or unmapped since, or the process has ended.
  found = open_in_root(open_root(pid).get(), mapping.path, O_PATH);
  if (has_inode(found, mapping.inode)) return found;
  found = find_through_private_mount(mapping.path);
  if (has_inode(found, mapping.inode)) return found;
  // Only root may follow the links in map_files. They still say that the path is the file's own.
  if (std::filesystem::read_symlink(link_of_range(folder, mapping), gone) == mapping.path) {
    const bool is_program = std::filesystem::read_symlink(folder + "/exe", gone) == mapping.path;
    if (is_program) return find_path(folder + "/exe");
    if (without_deleted_mark(mapping.path) == mapping.path)
      return open_in_root(open_root(pid).get(), mapping.path, O_PATH);
  }
  for (const MappedCode& now : read_mapped_code(pid).value_or(std::vector<MappedCode>())) {
    if (now.inode == mapping.inode && now.start < mapping.end && mapping.start < now.end) {
      return find_by_range(folder, now);
    }
  }
  return {};
}

}  // namespace

Result<UniqueFd> open_process(pid_t pid) {
  UniqueFd pidfd(static_cast<int>(syscall(SYS_pidfd_open, pid, 0)));
  const int open_error = errno;
  const auto status = read_status(pid);
  if (!status) return fail(status.error());
  if (status->kernel_thread) {
    return fail(ErrorKind::kInvalid, "{} ({}) is a kernel thread: it has no heap to trace", pid,
                status->name);
  }
  if (status->pid != pid) {
    return fail(ErrorKind::kInvalid, "{} is a thread of process {}; use that PID", pid,
                status->pid);
  }
  if (!pidfd) return fail(system_error(open_error, fmt::format("cannot open process {}", pid)));
  if (has_ended(pidfd.get())) {
    return fail(ErrorKind::kNotFound, "process {} ({}) has already ended", pid, status->name);
  }
  return pidfd;
}

bool has_ended(int pidfd) {
  pollfd ended{pidfd, POLLIN, 0};
  return poll(&ended, 1, 0) > 0;
}

// Its folder in /proc serves until it is reaped, and PIDFD_GET_INFO only from then on. The folder
// shows a status of 0 to anyone who could not trace the process.
std::optional<int> read_wait_status(pid_t pid, int pidfd) {
  const auto stat = read_stat(pid);
  if (stat && (stat->wait_status != 0 || owner_of(pid) == geteuid()) &&
      syscall(SYS_pidfd_send_signal, pidfd, 0, nullptr, 0) == 0) {
    return stat->wait_status;
  }
  constexpr uint64_t kExitInfo = 1 << 3;
  struct {
    uint64_t mask = kExitInfo;
    std::array<uint32_t, 13> ids{};
    int32_t wait_status = 0;
  } info;
  if (ioctl(pidfd, _IOWR(0xff, 11, decltype(info)), &info) != 0 || (info.mask & kExitInfo) == 0)
    return std::nullopt;
  return info.wait_status;
}

uint64_t read_initial_stack_pointer(pid_t pid) {
  return read_stat(pid).value_or(Stat()).start_stack;
}

RuntimeAddress read_heap_start(pid_t pid) { return {read_stat(pid).value_or(Stat()).start_brk}; }

bool is_dead_thread(pid_t thread) {
  const auto stat = read_stat(thread);
  return !stat || stat->state == 'Z' || stat->state == 'X';
}

pid_t thread_with_memory(pid_t pid) {
  if (has_memory(pid)) return pid;
  const std::vector<pid_t> threads = list_threads(pid);
  const auto found = std::ranges::find_if(threads, has_memory);
  return found == threads.end() ? pid : *found;
}

// Unlike /proc/PID/task/TID, /proc/TID has map_files.
std::string process_folder(pid_t pid) { return fmt::format("/proc/{}", thread_with_memory(pid)); }

Result<ProcessStatus> read_status(pid_t pid) {
  const auto text = read_file(fmt::format("/proc/{}/status", pid), kMaxStatusBytes);
  if (!text && text.error().kind == ErrorKind::kNotFound) {
    return fail(ErrorKind::kNotFound, "no such process: {}", pid);
  }
  if (!text) return fail(text.error());
  const Fields fields(*text);
  // Of several IDs, the last is the innermost namespace's, or the one for file access.
  const auto last_id = [&](std::string_view key) {
    const std::string_view ids = fields.find(key).value_or("");
    return static_cast<pid_t>(to_number(ids.substr(ids.rfind('\t') + 1)));
  };
  ProcessStatus status{.pid = last_id("Tgid"),
                       .parent_pid = last_id("PPid"),
                       .namespace_pid = last_id("NStgid"),
                       .user = static_cast<uid_t>(last_id("Uid")),
                       .ptracer = last_id("TracerPid")};
  if (const auto stat = read_stat(pid)) {
    const uint64_t tick_ns = 1'000'000'000 / static_cast<uint64_t>(sysconf(_SC_CLK_TCK));
    status.name = printable(stat->name);
    status.kernel_thread = (stat->flags & kKernelThreadFlag) != 0;
    status.started_unix_ns = unix_ns() - clock_ns(CLOCK_BOOTTIME) + stat->start_ticks * tick_ns;
  }
  set_memory(fields, status);
  // Once the main thread has exited, only the others know of the memory.
  if (!status.anonymous_bytes && !status.kernel_thread) {
    set_memory(Fields(read_proc_file(thread_with_memory(pid), "status")), status);
  }
  return status;
}

std::string read_executable(pid_t pid) {
  std::error_code gone;
  return printable(std::filesystem::read_symlink(process_folder(pid) + "/exe", gone).native());
}

std::vector<std::string> read_arguments(pid_t pid) {
  const UniqueFd file(open((process_folder(pid) + "/cmdline").c_str(), O_RDONLY | O_CLOEXEC));
  std::string text(kArgumentBytesKept, '\0');
  text.resize(
      static_cast<size_t>(std::max<ssize_t>(0, read(file.get(), text.data(), text.size()))));
  text.erase(text.find_last_not_of('\0') + 1);  // a rewritten title leaves padding
  std::vector<std::string> arguments;
  for (std::string_view rest = text; !rest.empty();) {
    arguments.push_back(printable(take_until(rest, '\0')));
  }
  return arguments;
}

std::vector<pid_t> list_numbered(const std::string& path) {
  std::vector<pid_t> numbers;
  const CHandle<DIR, closedir> folder(opendir(path.c_str()));
  while (const dirent* entry = folder ? readdir(folder.get()) : nullptr) {
    if (const auto number = static_cast<pid_t>(to_number(entry->d_name))) numbers.push_back(number);
  }
  return numbers;
}

std::optional<uint64_t> read_cpu_ns(pid_t pid) {
  clockid_t clock = 0;
  return clock_getcpuclockid(pid, &clock) == 0 ? std::optional(clock_ns(clock)) : std::nullopt;
}

bool uses_shadow_stack(pid_t pid) {
  const std::string status = read_proc_file(thread_with_memory(pid), "status");
  return Fields(status).find("x86_Thread_features").value_or("").find("shstk") != std::string::npos;
}

std::vector<pid_t> list_threads(pid_t pid) {
  return list_numbered(fmt::format("/proc/{}/task", pid));
}

Status for_each_thread(pid_t pid, const std::function<Status(pid_t)>& visit) {
  // A process that never stops making threads never gives a pass without new ones. After a few,
  // each new thread descends from a visited one.
  constexpr int kMaxPasses = 4;
  std::set<pid_t> seen;
  size_t visited = 0;
  for (int pass = 0; pass < kMaxPasses; ++pass) {
    const size_t seen_before = seen.size();
    for (const pid_t thread : list_threads(pid)) {
      if (!seen.insert(thread).second) continue;
      Status outcome = visit(thread);
      if (!outcome && outcome.error().kind != ErrorKind::kNotFound) return outcome;
      if (outcome) ++visited;
    }
    if (seen.size() == seen_before) break;
  }
  if (visited == 0) return fail(ErrorKind::kNotFound, "process {} has ended", pid);
  return {};
}

Result<UniqueFd> open_mapped_file(pid_t pid, const MappedCode& mapping) {
  const UniqueFd found = find_mapped_file(pid, mapping);
  if (!found) return fail(ErrorKind::kNotFound, "it was gone before it could be opened");
  UniqueFd file = reopen_regular_file(found.get());
  if (!file) return fail_errno("it could not be opened");
  return file;
}

UniqueFd open_root(pid_t pid) { return find_path(process_folder(pid) + "/root"); }

std::optional<uint64_t> size_of_mapped_file(pid_t pid, AddressRange mapping) {
  const UniqueFd file = find_by_range(process_folder(pid), {mapping.start, mapping.end});
  struct statx info {};
  if (statx(file.get(), "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_SIZE, &info) != 0) return {};
  return info.stx_size;
}

UniqueFd open_mount_namespace(pid_t pid) {
  return UniqueFd(open((process_folder(pid) + "/ns/mnt").c_str(), O_RDONLY | O_CLOEXEC));
}

UniqueFd reopen_regular_file(int path_fd) {
  struct stat info {};
  if (fstat(path_fd, &info) != 0) return {};
  errno = EINVAL;
  if (!S_ISREG(info.st_mode)) return {};
  return UniqueFd(open(path_of_fd(path_fd).c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
}

std::optional<uid_t> owner_of(pid_t pid) {
  struct stat folder {};
  if (stat(fmt::format("/proc/{}", pid).c_str(), &folder) != 0) return {};
  return folder.st_uid;
}

bool shares_our_namespace(pid_t pid, std::string_view kind) {
  std::error_code gone;
  return std::filesystem::equivalent(fmt::format("/proc/{}/ns/{}", pid, kind),
                                     fmt::format("/proc/self/ns/{}", kind), gone);
}

// By the links' text: to stat them could hang on a dead file server.
bool holds_socket(pid_t pid, uint32_t inode) {
  const CHandle<DIR, closedir> folder(opendir(fmt::format("/proc/{}/fd", pid).c_str()));
  const std::string wanted = fmt::format("socket:[{}]", inode);
  while (const dirent* entry = folder ? readdir(folder.get()) : nullptr) {
    std::array<char, 32> link{};
    if (readlinkat(dirfd(folder.get()), entry->d_name, link.data(), link.size() - 1) > 0 &&
        link.data() == wanted) {
      return true;
    }
  }
  return false;
}

}  // namespace alloctrace::os
