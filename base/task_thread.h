#pragma once

#include <condition_variable>
#include <cstddef>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>

namespace alloctrace {

// Starts a thread that takes no signals, so that they reach the thread that waits for them.
std::thread start_quiet_thread(const char* name, std::function<void()> body);

// A thread that runs tasks in order. Destroying it lets the running task end and drops the rest.
class TaskThread {
 public:
  using Task = std::function<void()>;

  TaskThread(const char* name, size_t max_waiting);
  ~TaskThread();

  // False if too many are waiting.
  bool post(Task task);
  bool post_first(Task task);

  // Waits for the tasks before it, and for this one. It is never refused.
  void run(const Task& task);

 private:
  void serve();

  const size_t max_waiting_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Task> tasks_;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace alloctrace
