#include "symbolizer/worker/worker_process.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstdlib>
#include <string>
#include <thread>
#include <utility>

#include "base/c_handle.h"
#include "symbolizer/worker/launch.h"

namespace alloctrace::symbolizer {
namespace {

int keep_only_socket(posix_spawn_file_actions_t& actions, int socket) {
  int error = posix_spawn_file_actions_adddup2(&actions, socket, kWorkerSocket);
  for (const int fd : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (error != 0 || (kIsSanitized && fd == STDERR_FILENO)) continue;
    error = posix_spawn_file_actions_addopen(&actions, fd, "/dev/null", O_RDWR, 0);
  }
  if (error != 0) return error;
  return posix_spawn_file_actions_addclosefrom_np(&actions, kWorkerSocket + 1);
}

// In a session of its own, it gets no Ctrl-C and has no terminal.
void detach(posix_spawnattr_t& attributes) {
  sigset_t signals;
  sigemptyset(&signals);
  posix_spawnattr_setsigmask(&attributes, &signals);
  sigfillset(&signals);
  posix_spawnattr_setsigdefault(&attributes, &signals);
  posix_spawnattr_setflags(&attributes,
                           POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
}

}  // namespace

Status WorkerProcess::start(int socket, uint64_t memory_bytes) {
  stop();
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  const CHandle<posix_spawn_file_actions_t, posix_spawn_file_actions_destroy> actions_owner(
      &actions);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  const CHandle<posix_spawnattr_t, posix_spawnattr_destroy> attributes_owner(&attributes);
  detach(attributes);

  std::string name = "alloctrace-elf";
  std::string argument(kWorkerArgument);
  std::string memory = std::to_string(memory_bytes);
  char* const arguments[] = {name.data(), argument.data(), memory.data(), nullptr};

  // The one variable without which this program may not start.
  const char* libraries = secure_getenv("LD_LIBRARY_PATH");
  std::string variable = libraries != nullptr ? std::string("LD_LIBRARY_PATH=") + libraries : "";
  char* const environment[] = {variable.empty() ? nullptr : variable.data(), nullptr};

  pid_t pid = 0;
  int error = keep_only_socket(actions, socket);
  if (error == 0) {
    error = posix_spawn(&pid, "/proc/self/exe", &actions, &attributes, arguments, environment);
  }
  if (error != 0) return fail(system_error(error, "cannot start the ELF worker (/proc/self/exe)"));
  pid_ = pid;
  return {};
}

std::optional<int> WorkerProcess::stop() {
  const pid_t pid = std::exchange(pid_, 0);
  if (pid == 0) return std::nullopt;
  // The wait is bounded: a process that is reading from a hung file system outlives SIGKILL.
  using namespace std::chrono_literals;
  for (auto pause = 100us; pause < 1s; pause += pause / 2) {
    int status = 0;
    const pid_t reaped = waitpid(pid, &status, WNOHANG);
    if (reaped == pid) return status;
    if (reaped < 0) break;  // someone else has reaped it, so the PID is no longer ours
    kill(pid, SIGKILL);
    std::this_thread::sleep_for(pause);
  }
  return std::nullopt;
}

}  // namespace alloctrace::symbolizer
