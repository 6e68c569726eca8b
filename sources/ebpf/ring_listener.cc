#include "sources/ebpf/ring_listener.h"

#include <poll.h>
#include <sys/eventfd.h>

#include <array>
#include <future>

#include "base/task_thread.h"

namespace alloctrace::ebpf {

Result<std::unique_ptr<RingListener>> RingListener::open(int fd, uint64_t ring_bytes) {
  auto ring = EventRing::open(fd, ring_bytes);
  if (!ring) return fail(ring.error());
  UniqueFd stop(eventfd(0, EFD_CLOEXEC));
  if (!stop) return fail_errno("cannot wait for the kernel's events");
  return std::unique_ptr<RingListener>(new RingListener(fd, std::move(*ring), std::move(stop)));
}

RingListener::~RingListener() {
  eventfd_write(stop_.get(), 1);
  for (std::thread& thread : threads_) thread.join();
}

void RingListener::add_thread(const char* name, std::function<void()> prepare,
                              std::function<void(engine::EventRecords)> handle) {
  const auto prepared = std::make_shared<std::promise<void>>();
  threads_.push_back(
      start_quiet_thread(name, [this, &prepare, prepared, handle = std::move(handle)] {
        prepare();
        prepared->set_value();
        std::array<pollfd, 2> fds{{{stop_.get(), POLLIN, 0}, {fd_, POLLIN, 0}}};
        while (poll(fds.data(), fds.size(), -1) < 0 || fds[0].revents == 0) {
          std::unique_lock lock(mutex_);
          engine::EventRecords records = ring_.drain(SIZE_MAX).events;
          lock.unlock();
          // The next record is still being written, perhaps by the thread that this one preempted.
          if (records.bytes() == 0) std::this_thread::sleep_for(std::chrono::microseconds(20));
          handle(std::move(records));
        }
      }));
  prepared->get_future().wait();
}

}  // namespace alloctrace::ebpf
