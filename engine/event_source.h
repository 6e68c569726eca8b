#pragma once

#include <sys/types.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "abi/holds.h"
#include "base/result.h"
#include "engine/batch.h"
#include "engine/deaths/death_watch.h"
#include "engine/module_cache.h"
#include "engine/probes/probe_set.h"

namespace alloctrace::engine {

// What it stands for lasts until the last copy is dropped. It must not outlive its source.
using Subscription = std::shared_ptr<void>;

// How often the source looks for events.
enum class Pace {
  kIdle,        // nothing is attached, and it never wakes by itself
  kBackground,  // it lets events pile up a little, to wake less often
  kForeground,
};

// Sums since the start, over living and dead processes. Reading them takes no system call.
struct SourceActivity {
  uint64_t event_bytes = 0;
  uint64_t budgeted_hits = 0;
  uint64_t lost_events = 0;
  uint64_t files_opened = 0;
};

// Sums of the losses that belong to no process.
struct SourceLosses {
  uint64_t processes = 0;
  uint64_t events = 0;
};

struct SourceDescription {
  const char* mapping_hook = "";  // as `alloctrace status` names it
  uint64_t kernel_bytes = 0;
  bool holds_are_reliable = true;  // a held thread cannot overtake the tracer
};

// Answers one hold (see abi/holds.h), on a thread of its own.
struct HoldHandler {
  // The thread may be spinning, which holds up the kernel: this must not wait for anything.
  std::function<void(const hold_request&, bool is_paused)> protect;
  // The thread is paused meanwhile, for a bounded time, if that was possible.
  std::function<void(const hold_request&, const std::function<bool()>& is_paused)> finish;
};

// Where the engine gets events and asks for probes. Any thread may call it.
class EventSource {
 public:
  static constexpr pid_t kWholeHost = -1;

  virtual ~EventSource() = default;

  // Events. Only the ingest thread takes them; it gets nothing once stop() has been called. A
  // command comes in a batch after every event that has been sent by now, and fence() returns when
  // no later event can come before it.
  virtual Status set_pace(Pace pace) = 0;
  virtual std::optional<Batch> take() = 0;
  virtual void post(std::function<void()> command) = 0;
  virtual void fence() = 0;
  virtual void stop() = 0;

  // Processes. follow() sends the present threads and code of a process, and then the changes to
  // them. watch() sends its calls, and returns its image.
  virtual Result<Subscription> follow(pid_t pid, InheritMode inherit) = 0;
  virtual Result<uint32_t> watch(const watch_request& request) = 0;
  virtual void unwatch(pid_t pid) = 0;
  virtual std::optional<traced_process> find_process(pid_t pid) const = 0;
  virtual std::vector<traced_process> processes() const = 0;
  virtual DeathWatch& deaths() = 0;
  virtual ModuleCache& modules() = 0;
  virtual void describe_code(const code_memory&, const text_copy&) {}  // answers a code sample
  virtual void describe_runtimes(uint32_t /*image*/, const runtime_layouts&) {}
  virtual void forget_runtimes(uint32_t /*image*/) {}

  // Probes. `probes` have distinct offsets. An alarm says that a process has spent its allowance of
  // hits. The marks decide which calls are held.
  virtual Result<std::unique_ptr<ProbeSet>> define_probes(const MappedModule& module,
                                                          std::span<const Probe> probes) = 0;
  virtual Result<Subscription> on_alarm(std::function<void(const event_header&)> handler) = 0;
  virtual Result<Subscription> on_hold(HoldHandler handler) = 0;
  virtual void mark_process(pid_t pid, uint32_t probe_marks) = 0;
  virtual void mark_prepared(const file_key& file, uint32_t for_whom) = 0;

  virtual SourceActivity activity() const = 0;
  virtual SourceLosses losses() const = 0;
  virtual SourceDescription describe() const = 0;
};

}  // namespace alloctrace::engine
