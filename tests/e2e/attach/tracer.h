// Runs `capture`, `attach` and `detach` as a user would, on the programs in fixtures/.
#pragma once

#include "tests/daemon/agent/drill.h"

namespace alloctrace::testing {

// The path of a program that is built in this folder's fixtures/.
std::string attach_fixture(std::string_view name);

// Commands for a Drill: see fixtures/service.c and fixtures/storm.cc.
Words service_command(std::string_view program = "service");
Words storm_command();

// Has the service call malloc and free without a pause, until it gets another order.
void keep_busy(Drill& service);

Words by_pid(pid_t pid);

// For a capture that is to stay exact, or sampled as it was asked, however busy its target is.
inline const Words kAtAnyCost{"--max-slowdown", "none"};

// A running `alloctrace capture`. It uses no daemon unless `flags` has a --socket.
class Tracer {
 public:
  // Returns once the capture has begun. `launcher` is a command that runs alloctrace.
  explicit Tracer(const Words& flags, const Words& launcher = {});

  Child& child() { return child_; }

  // Ends the capture as Ctrl-C does.
  Traced stop();
  // Waits for it to end by itself.
  Traced finish(const Outcome& target = {});

 private:
  ScratchDir scratch_;
  Child child_;
};

// Captures a program that prints "ready", from then until its end.
Traced capture_to_end(const Words& command, const Words& flags = {}, const Words& launcher = {});

Words attach_command(const Words& flags);
Words detach_command(const Words& flags);

::testing::AssertionResult succeeds(const Words& command);
::testing::AssertionResult attach(pid_t pid, const Words& flags = {});
::testing::AssertionResult detach(pid_t pid);

// Whether a capture's hooks are at work in a process. A child or a new program gets them late.
bool is_being_recorded(pid_t pid);

// The tracer succeeded, and every process was seen through hooks.
void expect_in_process(const Traced& traced);

// The live bytes of complete stacks that pass through `function`.
uint64_t live_under(const Traced& traced, std::string_view function);

// Within five standard deviations, for small blocks that are sampled once in `interval` bytes.
::testing::Matcher<uint64_t> is_estimate_of(uint64_t truth, uint64_t interval);

// The count from an environment variable.
int count_from_environment(const char* name, int otherwise);

}  // namespace alloctrace::testing
