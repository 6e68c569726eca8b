#include "base/task_thread.h"

#include <pthread.h>

#include <csignal>
#include <future>

namespace alloctrace {

std::thread start_quiet_thread(const char* name, std::function<void()> body) {
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  std::thread thread([name, body = std::move(body)] {
    pthread_setname_np(pthread_self(), name);
    body();
  });
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  return thread;
}

TaskThread::TaskThread(const char* name, size_t max_waiting)
    : max_waiting_(max_waiting), thread_(start_quiet_thread(name, [this] { serve(); })) {}

TaskThread::~TaskThread() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_one();
  thread_.join();
}

bool TaskThread::post(Task task) {
  const std::lock_guard lock(mutex_);
  if (tasks_.size() >= max_waiting_) return false;
  tasks_.push_back(std::move(task));
  changed_.notify_one();
  return true;
}

bool TaskThread::post_first(Task task) {
  const std::lock_guard lock(mutex_);
  if (tasks_.size() >= max_waiting_) return false;
  tasks_.push_front(std::move(task));
  changed_.notify_one();
  return true;
}

void TaskThread::run(const Task& task) {
  const auto done = std::make_shared<std::promise<void>>();
  {
    const std::lock_guard lock(mutex_);
    tasks_.emplace_back([&task, done] {
      task();
      done->set_value();
    });
    changed_.notify_one();
  }
  done->get_future().wait();
}

void TaskThread::serve() {
  for (;;) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return stopping_ || !tasks_.empty(); });
    if (stopping_) return;
    const Task task = std::move(tasks_.front());
    tasks_.pop_front();
    lock.unlock();
    task();
  }
}

}  // namespace alloctrace
