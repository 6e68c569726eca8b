#pragma once

#include <sys/types.h>

#include <functional>
#include <future>
#include <map>
#include <thread>

#include "base/result.h"
#include "os/process_maps.h"

namespace alloctrace::os {

// Stays on a command and its descendants with ptrace, so that each can be looked at as it exits.
// It also stops a process while its loader maps code, so that an allocator is probed before its
// first call. The kernel lets go if the tracer dies.
//
// One thread must fork the command and make every call; the supervision ends with that thread.
class PtraceSupervisor {
 public:
  // Returns false for a process that needs ptrace for itself, which is then let go.
  using CatchUp = std::function<bool(pid_t)>;

  // The task that a call names is stopped meanwhile, but for one that is gone.
  class Observer {
   public:
    virtual ~Observer() = default;
    virtual void on_new_task(pid_t task) = 0;  // the thread that made it has not run since
    virtual void on_exec(pid_t pid) = 0;
    virtual void on_exiting(pid_t thread, int status) = 0;  // its memory is still whole
    virtual void on_let_go(pid_t pid) = 0;
    virtual void on_gone(pid_t task) = 0;
  };

  PtraceSupervisor(pid_t command, CatchUp catch_up, Observer& observer);
  ~PtraceSupervisor();

  Status attach();

  // Returns the command's wait status.
  int await_exit();

  // After that, for the descendants that are left. It returns at once if there is nothing to do.
  // False if there was nothing.
  bool serve_one_stop();

 private:
  struct Tracee {
    bool loading = false;
    bool mapping_code = false;  // in an mmap with PROT_EXEC
    MappedCode loader;
  };

  void on_change(pid_t pid, int status);
  Tracee& find_or_add(pid_t task);
  void on_stop(pid_t pid, int status);
  void on_exec(pid_t pid, Tracee& tracee);
  void let_go(pid_t pid);
  void on_syscall(pid_t pid, Tracee& tracee);

  pid_t command_;
  CatchUp catch_up_;
  Observer& observer_;
  std::map<pid_t, Tracee> tracees_;
  std::promise<void> ending_;
  std::thread renewer_;  // of a ContinueTimer
};

}  // namespace alloctrace::os
