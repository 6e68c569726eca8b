// One thread that this one has stopped with ptrace. Each architecture implements it in a file of
// its own.
//
// The tracer may be killed at any moment. So every change leaves the thread in a state from which
// it goes on correctly by itself, and no stop is ever consumed, which would take a signal away.
#pragma once

#include <linux/seccomp.h>
#include <sys/user.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <map>
#include <optional>
#include <thread>

#include "os/process_memory.h"

namespace alloctrace::os {

// The code through which a thread makes the tracer's system calls, and finds its way back. It never
// changes, and must lie somewhere in the process's code.
std::string_view remote_call_code();

// What a thread is doing, in rising order of how little it minds a stop.
enum class ThreadActivity {
  kPartialTransfer,  // a call that a stop would cut short, and that cannot be taken up again
  kRunning,
  kWaitingAnew,  // a call whose timeout would start again
  kSleeping,
  kOnFutex,  // and so on a full-sized stack, even in Go
};
ThreadActivity read_activity(pid_t thread);

struct SystemCall {
  long number = 0;
  std::array<uint64_t, 6> arguments{};
};

// What a stop is for: a signal, or minus a ptrace event. Nothing while the thread runs, and 0 if it
// has ended.
std::optional<int> peek_at_stop(pid_t thread);

// The tracer may have real-time priority. A sleep of a few microseconds is over before it has left
// the CPU, so the thread that it waits for would never run there.
inline void sleep_between_polls(std::chrono::nanoseconds waited) {
  using namespace std::chrono_literals;
  std::this_thread::sleep_for(std::clamp<std::chrono::nanoseconds>(waited / 8, 20us, 1ms));
}

class StoppedThread {
 public:
  // `code` is where remote_call_code() lies, or 0 if that is in doubt. A blocking call that the
  // stop has interrupted is made to go on. Nothing if the thread has ended.
  static std::optional<StoppedThread> take(pid_t thread, int stop, const ProcessMemory& memory,
                                           RuntimeAddress code);

  pid_t id() const { return id_; }
  void release() const;

  bool has_thread_pointer() const;
  RuntimeAddress thread_pointer() const;
  // If it, or a signal handler's return, would go on at a key of `places`, it goes to the value.
  bool redirect(const std::map<RuntimeAddress, RuntimeAddress>& places);

  // The rest is for system calls. An error's message begins with "it".
  Status begin_calls();
  seccomp_data as_seen_by_seccomp(const SystemCall& call) const;
  // Memory for a call's arguments, between begin_calls() and end_calls().
  static constexpr size_t kScratchBytes = 32;
  RuntimeAddress scratch() const;
  // Returns the kernel's result. If the tracer dies, the thread closes `descriptor`, or the result
  // if that is kResult.
  static constexpr int kResult = -2;
  std::optional<int64_t> call(const SystemCall& call, int descriptor);
  void end_calls();

 private:
  StoppedThread(pid_t thread, int stop, const ProcessMemory& memory, RuntimeAddress code)
      : id_(thread), stop_(stop), memory_(&memory), code_(code) {}

  void resume_interrupted_call();
  std::vector<RuntimeAddress> find_signal_frames() const;
  bool leave_restartable_sequence();
  bool run_until(int request, int wanted_stop) const;

  pid_t id_;
  int stop_;
  const ProcessMemory* memory_;
  RuntimeAddress code_;
  user_regs_struct registers_{};  // with which it is to go on
  uint64_t signal_mask_ = 0;
  uint64_t frame_ = 0;
};

}  // namespace alloctrace::os
