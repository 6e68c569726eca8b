#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "base/unique_fd.h"
#include "sources/ebpf/event_ring.h"

namespace alloctrace::ebpf {

// Threads that wait on a small BPF ring, for records that must not queue behind the main one's.
class RingListener {
 public:
  static Result<std::unique_ptr<RingListener>> open(int fd, uint64_t ring_bytes);
  ~RingListener();

  // The new thread calls `prepare` once, and then `handle` with whatever the ring holds.
  void add_thread(const char* name, std::function<void()> prepare,
                  std::function<void(engine::EventRecords)> handle);

 private:
  RingListener(int fd, EventRing ring, UniqueFd stop)
      : fd_(fd), ring_(std::move(ring)), stop_(std::move(stop)) {}

  const int fd_;
  std::mutex mutex_;
  EventRing ring_;
  const UniqueFd stop_;
  std::vector<std::thread> threads_;
};

}  // namespace alloctrace::ebpf
