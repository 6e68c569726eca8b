#pragma once

#include <future>
#include <list>
#include <memory>
#include <mutex>

#include "engine/event_source.h"
#include "sources/ebpf/programs.h"
#include "sources/ebpf/ring_listener.h"

namespace alloctrace::ebpf {

// For the calling thread. False if it is not allowed.
bool use_real_time_priority();

// Answers holds (see abi/holds.h). A spinning thread cannot be preempted, so the server has a
// thread on each of two CPUs, with real-time priority where that is allowed.
class HoldServer {
 public:
  static Result<std::unique_ptr<HoldServer>> start(const Programs& programs,
                                                   engine::HoldHandler handler);

  // Without that priority, a thread that gives way instead of spinning can run before the server.
  bool is_reliable() const { return is_reliable_; }

 private:
  HoldServer(const Programs& programs, engine::HoldHandler handler)
      : programs_(programs), handler_(std::move(handler)) {}

  void answer(engine::EventRecords requests);

  const Programs& programs_;
  const engine::HoldHandler handler_;
  bool is_reliable_ = true;
  std::mutex mutex_;
  std::list<std::future<void>> answering_;
  std::unique_ptr<RingListener> listener_;
};

}  // namespace alloctrace::ebpf
