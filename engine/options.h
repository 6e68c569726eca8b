#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/result.h"
#include "symbolizer/module_source.h"

namespace alloctrace::engine {

enum class MappingSource { kSyscalls, kLibc };

// How allocator calls are seen. kAuto gives probes to each process that needs them.
enum class HeapSourceChoice { kProbes, kAuto, kInProcess };

// A user's own allocator. Arguments are numbered from 1; 0 means that there is none.
struct Pool {
  std::string alloc_function;
  uint8_t size_argument = 1;
  uint8_t count_argument = 0;  // multiplies the size, as calloc's does
  std::string free_function;   // may be empty
  uint8_t pointer_argument = 1;
};

inline constexpr size_t kMaxPools = 16;
inline constexpr uint64_t kMaxSampleBytes = uint64_t{1} << 30;
inline constexpr uint64_t kSamplerDefaultBytes = uint64_t{512} << 10;
inline constexpr size_t kMaxCapturedProcesses = 1024;
inline constexpr double kDefaultMaxSlowdown = 2;
inline constexpr uint64_t kMinBufferBytes = uint64_t{256} << 10;
inline constexpr uint64_t kMaxBufferBytes = uint64_t{1} << 30;

// "syscalls" or "libc", in any letter case.
Result<MappingSource> parse_mapping_source(std::string_view text);

// "auto", "in-process" or "probes", in any letter case.
Result<HeapSourceChoice> parse_heap_source(std::string_view text);

// "5", "5x" or "1.5X", above 1 and at most 1000; or "none", which gives 0.
Result<double> parse_max_slowdown(std::string_view text);

// The limit that holds, given the user's word as above. Whoever asks for probes has chosen to pay.
std::optional<double> slowdown_limit(std::optional<double> asked, HeapSourceChoice source);

// "alloc=pool_alloc,size=2,free=pool_free,pointer=2"; `count=N` is optional too.
Result<Pool> parse_pool(std::string_view text);

struct EngineOptions {
  uint64_t buffer_bytes = uint64_t{64} << 20;  // the kernel's ring; rounded up to a power of two
  MappingSource mapping_source = MappingSource::kSyscalls;
  // They are faster than probes on `ret` instructions, but replace return addresses on the stack.
  bool return_probes = false;
  bool shadow_stacks = false;  // the machine has them, so no probe may be on a `call`
  pid_t first_target = 0;      // its files are parsed while the BPF programs load
  bool always_on = false;      // it will run an agent
  std::vector<Pool> pools;
  symbolizer::DebugSearch debug_search;

  // For `run`. With any choice but probes, its command has this library and this variable.
  HeapSourceChoice heap_source = HeapSourceChoice::kProbes;
  std::string recorder_library;   // as a module's path has it
  std::string recorder_preload;   // the path that is in LD_PRELOAD
  std::string recorder_variable;  // NAME=VALUE
  bool checks_errors = false;
  bool scans_leaks = false;  // its recorders then wait for probes, since BPF holds no thread
  std::string bpf_problem;   // why the source is not the kernel
};

struct CaptureOptions {
  pid_t pid = 0;
  uint64_t sample_bytes = 0;  // 0: exact
  // `pid` is the tracer's own child, waiting to exec a command. The capture begins at that exec
  // and takes in all descendants.
  bool launches_command = false;
  // For an unprivileged user: the agent's budget holds, and passing it ends the capture.
  bool within_budget = false;
  // A sampled capture takes a process's sampler where there is one. With this it never turns to
  // allocator probes where there is none.
  bool sampler_alone = false;
  // The caller stops the processes itself, with ptrace, and calls Capture::catch_up().
  bool supervised = false;

  // The rest is for processes that are running already.
  std::vector<pid_t> more_pids;
  bool follows_children = false;  // their descendants, present and future
  HeapSourceChoice heap_source = HeapSourceChoice::kProbes;
  // By what factor it may raise a process's CPU time. Past that it goes over to sampling, or ends.
  std::optional<double> max_slowdown;
};

}  // namespace alloctrace::engine
