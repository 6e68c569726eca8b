#include "tests/support/child.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include <array>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <stdexcept>
#include <thread>

#include "base/files.h"

namespace alloctrace::testing {
namespace {

// alloctrace, valgrind, gdb and binutils would all ask the developer's servers, and get other
// names.
[[maybe_unused]] const int kForgotServers = unsetenv("DEBUGINFOD_URLS");

UniqueFd create_log() {
  UniqueFd fd(memfd_create("output", MFD_CLOEXEC));
  if (!fd || fcntl(fd.get(), F_SETFL, O_APPEND) != 0) throw std::runtime_error("memfd_create");
  return fd;
}

std::string contents(const UniqueFd& log) {
  return read_file(path_of_fd(log.get()), size_t{1} << 30).value();
}

}  // namespace

std::vector<std::string> operator+(std::vector<std::string> command,
                                   const std::vector<std::string>& more) {
  command.insert(command.end(), more.begin(), more.end());
  return command;
}

std::vector<std::string> without_privileges() {
  if (geteuid() != 0) return {};
  return {"setpriv", "--bounding-set=-all", "--inh-caps=-all"};
}

Child::Child(const std::vector<std::string>& command, const std::vector<std::string>& environment)
    : out_(create_log()), err_(create_log()) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) throw std::runtime_error("pipe2");
  const UniqueFd input(ends[0]);
  in_.reset(ends[1]);
  std::vector<char*> argv;
  argv.reserve(command.size() + 1);
  for (const std::string& word : command) argv.push_back(const_cast<char*>(word.c_str()));
  argv.push_back(nullptr);
  std::signal(SIGPIPE, SIG_IGN);

  pid_ = fork();
  if (pid_ < 0) throw std::runtime_error("fork");
  if (pid_ == 0) {
    setpgid(0, 0);
    for (const int number : {SIGPIPE, SIGINT, SIGQUIT}) std::signal(number, SIG_DFL);
    dup2(input.get(), STDIN_FILENO);
    dup2(out_.get(), STDOUT_FILENO);
    dup2(err_.get(), STDERR_FILENO);
    for (const std::string& entry : environment) putenv(const_cast<char*>(entry.c_str()));
    execvp(argv[0], argv.data());
    perror(argv[0]);
    _exit(127);
  }
  setpgid(pid_, pid_);
}

Child::~Child() {
  // The child stays a zombie until now, so its number cannot have passed to another group.
  kill(-pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
}

void Child::send(std::string_view input) {
  // A child that has stopped reading shows in its outcome.
  static_cast<void>(write_all(in_.get(), input, "a child's input"));
}

void Child::signal(int number) const { kill(pid_, number); }

bool Child::pause() const {
  signal(SIGSTOP);
  siginfo_t info{};
  waitid(P_PID, static_cast<id_t>(pid_), &info, WSTOPPED | WEXITED | WNOWAIT);
  return info.si_code == CLD_STOPPED;
}

void Child::reap(int flags) {
  siginfo_t info{};
  if (status_ || waitid(P_PID, static_cast<id_t>(pid_), &info, WEXITED | WNOWAIT | flags) != 0) {
    return;
  }
  if (info.si_pid != 0) status_ = info.si_status + (info.si_code == CLD_EXITED ? 0 : 128);
}

bool Child::running() {
  reap(WNOHANG);
  return !status_;
}

std::string Child::out() const { return contents(out_); }
std::string Child::err() const { return contents(err_); }

bool Child::await(std::string_view text) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(1);
  for (;;) {
    const bool last_look = !running() || std::chrono::steady_clock::now() > deadline;
    if ((out() + err()).find(text) != std::string::npos) return true;
    if (last_look) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
}

Outcome Child::finish() {
  in_.reset();
  while (!status_) reap(0);
  return {*status_, out(), err()};
}

Outcome run(const std::vector<std::string>& command, std::string_view input,
            const std::vector<std::string>& environment) {
  Child child(command, environment);
  child.send(input);
  return child.finish();
}

}  // namespace alloctrace::testing
