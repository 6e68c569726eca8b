#include "sources/shm/unprivileged_source.h"

#include <cstring>

namespace alloctrace::shm {

void UnprivilegedSource::queue(const process_event& event) {
  std::vector<uint64_t>& words = batches_.emplace_back().events.words;
  words.resize(engine::words_in_record(sizeof event));
  words[0] = sizeof event;
  std::memcpy(&words[1], &event, sizeof event);
  changed_.notify_one();
}

model::ImageId UnprivilegedSource::start_image(process_event event) {
  modules_.restart_process(event.header.pid);
  const std::lock_guard lock(mutex_);
  event.header.type = EVENT_STARTED;
  event.header.image = ++last_image_;
  if (event.origin_image == 0 || event.origin_image >= last_image_)
    event.origin_image = kFirstImage;
  processes_[static_cast<pid_t>(event.header.pid)] = {last_image_, event.header.pid};
  queue(event);
  return last_image_;
}

void UnprivilegedSource::end_image(process_event event) {
  const std::lock_guard lock(mutex_);
  event.header.type = EVENT_ENDED;
  queue(event);
}

void UnprivilegedSource::add_process(pid_t pid) {
  const std::lock_guard lock(mutex_);
  processes_.try_emplace(pid, traced_process{.pid = static_cast<uint32_t>(pid)});
}

std::optional<engine::Batch> UnprivilegedSource::take() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this] { return is_stopped_ || !batches_.empty(); });
  if (is_stopped_) return std::nullopt;
  engine::Batch batch = std::move(batches_.front());
  batches_.pop_front();
  return batch;
}

// A batch's commands run after its events, so they can join the latest.
void UnprivilegedSource::post(std::function<void()> command) {
  const std::lock_guard lock(mutex_);
  if (batches_.empty()) batches_.emplace_back();
  batches_.back().commands.push_back(std::move(command));
  changed_.notify_one();
}

void UnprivilegedSource::stop() {
  const std::lock_guard lock(mutex_);
  is_stopped_ = true;
  changed_.notify_one();
}

Result<uint32_t> UnprivilegedSource::watch(const watch_request& request) {
  const std::lock_guard lock(mutex_);
  const auto pid = static_cast<pid_t>(request.pid);
  if (request.may_start != 0 && !processes_.contains(pid))
    processes_[pid] = {++last_image_, request.pid};
  return processes_.contains(pid) ? processes_.at(pid).image : 0;
}

void UnprivilegedSource::unwatch(pid_t pid) {
  const std::lock_guard lock(mutex_);
  processes_.erase(pid);
}

std::optional<traced_process> UnprivilegedSource::find_process(pid_t pid) const {
  const std::lock_guard lock(mutex_);
  return processes_.contains(pid) ? std::optional(processes_.at(pid)) : std::nullopt;
}

std::vector<traced_process> UnprivilegedSource::processes() const {
  const std::lock_guard lock(mutex_);
  std::vector<traced_process> all;
  all.reserve(processes_.size());
  for (const auto& [pid, process] : processes_) all.push_back(process);
  return all;
}

}  // namespace alloctrace::shm
