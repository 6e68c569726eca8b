#pragma once

#include <atomic>
#include <future>
#include <memory>
#include <optional>

#include "engine/event_source.h"
#include "sources/ebpf/event_ring.h"
#include "sources/ebpf/programs.h"

namespace alloctrace::ebpf {

// For the calling thread. False if it is not allowed.
bool use_real_time_priority();

// Answers holds (see abi/holds.h). A spinning thread cannot be preempted, so the server has threads
// waiting on several CPUs, with real-time priority where that is allowed. Each answers one hold.
//
// A held thread that gave way runs on as soon as its CPU is free. So nothing sleeps between the
// wake-up and the pause: the threads exist beforehand, and share the ring through a spin lock.
class HoldServer {
 public:
  static Result<std::unique_ptr<HoldServer>> start(const Programs& programs,
                                                   engine::HoldHandler handler);
  ~HoldServer();

  // Without that priority, a thread that gives way instead of spinning can run before the server.
  bool is_reliable() const { return is_reliable_; }

 private:
  HoldServer(const Programs& programs, engine::HoldHandler handler, EventRing ring);

  // `alive` keeps the destructor waiting.
  void add_thread(const std::shared_ptr<void>& alive);
  std::optional<hold_request> await_request();
  void answer_one(const std::shared_ptr<void>& alive);

  const Programs& programs_;
  const engine::HoldHandler handler_;
  const UniqueFd stop_;
  std::atomic<bool> is_reliable_ = true;
  std::atomic_flag ring_is_taken_;
  EventRing ring_;
  std::atomic<uint64_t> urgent_until_ns_ = 0;  // a thread that gave way is being paused
  std::shared_ptr<void> alive_;
  std::future<void> all_ended_;
};

}  // namespace alloctrace::ebpf
