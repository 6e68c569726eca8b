// Times one job, and measures the processes that trace it.
//
//   job_timer INPUT LOG COMMAND...
//
// COMMAND, or a descendant of it, is the job: it reads its standard input and works on that. Once
// it has begun to read, this prints its PID and waits for a line with the PIDs of any tracers
// that have been attached from outside. Then it gives it INPUT, and prints the nanoseconds until it
// has exited. When the tracers have gone too, it prints COMMAND's wait status, the CPU nanoseconds
// of all processes but the job, the peak of everybody's anonymous memory and BPF maps in bytes, and
// COMMAND's own CPU nanoseconds.
#include <fcntl.h>
#include <poll.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <filesystem>
#include <iostream>
#include <map>
#include <sstream>
#include <thread>
#include <vector>

#include "base/clock.h"
#include "base/files.h"

namespace alloctrace {
namespace {

constexpr int kSamplingPeriodMs = 50;
constexpr size_t kPaddingBytes = size_t{3} << 12;  // more than the pipe holds

std::string text_of(const std::string& path) { return read_file(path, 1 << 26).value_or(""); }

std::vector<std::string> entries_of(pid_t pid, const char* folder) {
  std::vector<std::string> paths;
  std::error_code gone;
  std::filesystem::directory_iterator entry(fmt::format("/proc/{}/{}", pid, folder), gone);
  for (; !gone && entry != end(entry); entry.increment(gone)) paths.push_back(entry->path());
  return paths;
}

uint64_t field_of(const std::string& text, const std::string& name) {
  const size_t at = text.find(name);
  return at == std::string::npos ? 0 : std::strtoull(&text[at + name.size()], nullptr, 10);
}

std::vector<pid_t> with_descendants(std::vector<pid_t> pids) {
  for (size_t i = 0; i < pids.size(); ++i) {
    for (const std::string& task : entries_of(pids[i], "task")) {
      std::istringstream children(text_of(task + "/children"));
      for (pid_t child = 0; children >> child;) pids.push_back(child);
    }
  }
  return pids;
}

uint64_t bpf_bytes_of(pid_t pid) {
  std::map<uint64_t, uint64_t> maps;
  for (const std::string& descriptor : entries_of(pid, "fdinfo")) {
    const std::string info = text_of(descriptor);
    if (const uint64_t id = field_of(info, "map_id:")) maps[id] = field_of(info, "memlock:");
  }
  uint64_t bytes = 0;
  for (const auto& [id, size] : maps) bytes += size;
  return bytes;
}

// The one that has read the padding. A launcher passes its input on without reading it.
pid_t find_reader(pid_t command, int input) {
  const std::filesystem::path pipe = std::filesystem::read_symlink(path_of_fd(input));
  const std::string waiting = fmt::format("{} 0x0 ", SYS_read);
  for (;; poll(nullptr, 0, 2)) {
    for (const pid_t pid : with_descendants({command})) {
      std::error_code gone;
      if (text_of(fmt::format("/proc/{}/syscall", pid)).starts_with(waiting) &&
          std::filesystem::read_symlink(fmt::format("/proc/{}/fd/0", pid), gone) == pipe) {
        return pid;
      }
    }
    if (waitpid(command, nullptr, WNOHANG) != 0) return 0;
  }
}

class Usage {
 public:
  Usage(std::vector<pid_t> roots, pid_t job) : roots_(std::move(roots)), job_(job) {}

  // Returns whether any process is left.
  bool sample() {
    uint64_t bytes = 0;
    bool any = false;
    for (const pid_t pid : with_descendants(roots_)) {
      const uint64_t anonymous = field_of(text_of(fmt::format("/proc/{}/status", pid)), "RssAnon:")
                                 << 10;
      any = any || anonymous != 0;
      bytes += anonymous;
      if (pid == job_) continue;
      bytes += bpf_bytes_of(pid);
      clockid_t clock = 0;
      if (clock_getcpuclockid(pid, &clock) == 0)
        cpu_ns_[pid] = std::max(cpu_ns_[pid], clock_ns(clock));
    }
    peak_bytes_ = std::max(peak_bytes_, bytes);
    return any;
  }

  uint64_t peak_bytes() const { return peak_bytes_; }

  uint64_t cpu_ns() const {
    uint64_t sum = 0;
    for (const auto& [pid, ns] : cpu_ns_) sum += ns;
    return sum;
  }

 private:
  std::vector<pid_t> roots_;
  pid_t job_;
  std::map<pid_t, uint64_t> cpu_ns_;
  uint64_t peak_bytes_ = 0;
};

pid_t start(char** command, int input, const char* log) {
  const pid_t child = fork();
  if (child != 0) return child;
  const int output = open(log, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644);
  if (dup2(input, 0) == 0 && dup2(output, 1) == 1 && dup2(output, 2) == 2)
    execvp(command[0], command);
  _exit(127);
}

int measure(const std::string& input, const char* log, char** command) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return 1;
  fcntl(ends[1], F_SETPIPE_SZ, 4096);
  const pid_t child = start(command, ends[0], log);
  close(ends[0]);
  const pid_t job = write_all(ends[1], std::string(kPaddingBytes, '\n'), "the job's input")
                        ? find_reader(child, ends[1])
                        : 0;
  if (job == 0) return 1;
  fcntl(ends[1], F_SETPIPE_SZ, 1 << 20);
  pollfd ended{static_cast<int>(syscall(SYS_pidfd_open, job, 0)), POLLIN, 0};
  std::cout << job << std::endl;

  std::string line;
  if (!std::getline(std::cin, line)) return 1;
  std::vector<pid_t> roots{child};
  std::istringstream tracers(line);
  for (pid_t tracer = 0; tracers >> tracer;) roots.push_back(tracer);
  Usage usage(roots, job);
  std::thread sampler([&] {
    while (usage.sample()) poll(nullptr, 0, kSamplingPeriodMs);
  });

  const uint64_t start_ns = monotonic_ns();
  const bool fed = write_all(ends[1], input, "the job's input").has_value();
  close(ends[1]);
  poll(&ended, 1, -1);
  std::cout << monotonic_ns() - start_ns << std::endl;
  sampler.join();
  int status = 0;
  rusage whole{};
  wait4(child, &status, 0, &whole);
  const auto to_ns = [](timeval time) { return (time.tv_sec * 1'000'000 + time.tv_usec) * 1000; };
  std::cout << status << ' ' << usage.cpu_ns() << ' ' << usage.peak_bytes() << ' '
            << to_ns(whole.ru_utime) + to_ns(whole.ru_stime) << std::endl;
  return fed ? 0 : 1;
}

}  // namespace
}  // namespace alloctrace

int main(int argc, char** argv) {
  if (argc < 4) return 2;
  return alloctrace::measure(alloctrace::text_of(argv[1]), argv[2], argv + 3);
}
