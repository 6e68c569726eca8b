#include "engine/runtimes/runtimes.h"

#include <future>

namespace alloctrace::engine {
namespace {

constexpr size_t kMaxWaitingBytes = size_t{32} << 20;
constexpr size_t kTaskBytes = 256;
constexpr std::chrono::seconds kNamingPatience{5};

}  // namespace

std::shared_ptr<ProcessRuntimes> Runtimes::of(uint32_t pid, model::ImageId image) {
  const std::lock_guard lock(mutex_);
  std::shared_ptr<ProcessRuntimes> process = processes_[image].lock();
  if (process) return process;
  absl::erase_if(processes_, [](const auto& entry) { return entry.second.expired(); });
  process = std::make_shared<ProcessRuntimes>(*this, pid, image);
  processes_[image] = process;
  return process;
}

void Runtimes::forget(model::ImageId image) {
  const std::lock_guard lock(mutex_);
  const auto entry = processes_.extract(image);
  if (const auto process = entry ? entry.mapped().lock() : nullptr) process->end();
}

bool Runtimes::post(std::function<void()> task, size_t bytes) {
  if (waiting_bytes_ > kMaxWaitingBytes) return false;
  waiting_bytes_ += bytes + kTaskBytes;
  return thread_.post([this, bytes, task = std::move(task)] {
    task();
    waiting_bytes_ -= bytes + kTaskBytes;
  });
}

void Runtimes::await_names() {
  const auto done = std::make_shared<std::promise<void>>();
  if (waiting_bytes_ != 0 && post([done] { done->set_value(); }))
    done->get_future().wait_for(kNamingPatience);
}

}  // namespace alloctrace::engine
