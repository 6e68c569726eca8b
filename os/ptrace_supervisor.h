#pragma once

#include <sys/types.h>

#include <functional>
#include <map>

#include "base/result.h"
#include "os/process_maps.h"

namespace alloctrace::os {

// Holds a command while its loader maps code, so that an allocator which the tracer has never met
// is probed before its first call. It uses ptrace, which the kernel undoes if the tracer dies, and
// lets go before the program's own code runs, so that debuggers and sanitizers still work. Only
// shells and wrappers such as env are kept, to reach the programs that they start.
//
// One thread must fork the command and make every call; the escort ends with that thread.
class PtraceSupervisor {
 public:
  using CatchUp = std::function<void(pid_t)>;

  // With an observer the escort stays on every process and thread until it ends. The task that a
  // call names is stopped meanwhile, but for one that is gone.
  class Observer {
   public:
    virtual ~Observer() = default;
    virtual void on_new_task(pid_t task) = 0;  // the thread that made it has not run since
    virtual void on_exec(pid_t pid) = 0;
    virtual void on_exiting(pid_t thread, int status) = 0;  // its memory is still whole
    virtual void on_gone(pid_t task) = 0;
  };

  PtraceSupervisor(pid_t command, CatchUp catch_up, Observer* observer);

  // Where ptrace is not allowed the command can still run free, and the recording says what was
  // late.
  Status attach();

  // Returns the command's wait status.
  int await_exit();

 private:
  struct Tracee {
    bool loading = false;
    bool mapping_code = false;  // in an mmap with PROT_EXEC
    bool is_wrapper = false;
    MappedCode loader;
  };

  Tracee& find_or_add(pid_t task);
  void on_stop(pid_t pid, int status);
  void on_exec(pid_t pid, Tracee& tracee);
  void on_syscall(pid_t pid, Tracee& tracee);
  void finish_loading(pid_t pid, Tracee& tracee);

  pid_t command_;
  CatchUp catch_up_;
  Observer* observer_;
  std::map<pid_t, Tracee> tracees_;
};

}  // namespace alloctrace::os
