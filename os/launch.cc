#include "os/launch.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>

namespace alloctrace::os {
namespace {

std::vector<char*> c_strings(const std::vector<std::string>& words) {
  std::vector<char*> pointers;
  pointers.reserve(words.size() + 1);
  for (const std::string& word : words) pointers.push_back(const_cast<char*>(word.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

// The tracer has threads, so only calls that are safe in a signal handler may be made here.
[[noreturn]] void await_and_exec(int channel, char** argv, char** environment,
                                 const Inheritance& inheritance) {
  for (int number = 1; number < NSIG; ++number) {
    std::signal(number, sigismember(&inheritance.ignored, number) == 1 ? SIG_IGN : SIG_DFL);
  }
  char go = 0;
  if (read(channel, &go, 1) != 1) _exit(127);
  setrlimit(RLIMIT_NOFILE, &inheritance.descriptors);
  sigprocmask(SIG_SETMASK, &inheritance.blocked, nullptr);
  execvpe(argv[0], argv, environment);
  const int error = errno;
  send(channel, &error, sizeof error, MSG_NOSIGNAL);
  _exit(error == ENOENT ? 127 : 126);
}

}  // namespace

Inheritance Inheritance::current() {
  Inheritance inheritance;
  getrlimit(RLIMIT_NOFILE, &inheritance.descriptors);
  sigprocmask(SIG_SETMASK, nullptr, &inheritance.blocked);
  sigemptyset(&inheritance.ignored);
  for (int number = 1; number < NSIG; ++number) {
    struct sigaction action {};
    if (sigaction(number, nullptr, &action) == 0 && action.sa_handler == SIG_IGN) {
      sigaddset(&inheritance.ignored, number);
    }
  }
  return inheritance;
}

Result<Launch> Launch::prepare(const std::vector<std::string>& command,
                               const Inheritance& inheritance) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    return fail_errno("cannot start {}", command[0]);
  }
  UniqueFd ours(ends[0]);
  const UniqueFd theirs(ends[1]);
  std::vector<char*> argv = c_strings(command);
  std::vector<char*> environment;
  if (inheritance.environment) environment = c_strings(*inheritance.environment);

  const pid_t pid = fork();
  if (pid < 0) return fail_errno("cannot start {}", command[0]);
  if (pid == 0) {
    ours.reset();
    await_and_exec(theirs.get(), argv.data(), environment.empty() ? environ : environment.data(),
                   inheritance);
  }
  return Launch(pid, std::move(ours));
}

void Launch::go() { send(channel_.get(), "", 1, MSG_NOSIGNAL); }

// Only the pidfd is waited on: waitpid would also take the stops of a ThreadPause.
int Launch::await_exit() const {
  const UniqueFd process(static_cast<int>(syscall(SYS_pidfd_open, pid_, 0)));
  pollfd ended{process.get(), POLLIN, 0};
  while (process && poll(&ended, 1, -1) < 0 && errno == EINTR) {
  }
  int status = W_EXITCODE(1, 0);
  while (waitpid(pid_, &status, 0) < 0 && errno == EINTR) {
  }
  return status;
}

int Launch::exec_error() const {
  int error = 0;
  return recv(channel_.get(), &error, sizeof error, MSG_DONTWAIT) == sizeof error ? error : 0;
}

}  // namespace alloctrace::os
