#pragma once

#include <future>
#include <memory>
#include <mutex>
#include <set>
#include <thread>
#include <vector>

#include "engine/ingest.h"

namespace alloctrace::engine {

// Runs ingest on a thread of its own, which takes batches from the source and owns the model. Other
// threads reach the model only through the tasks that they give it here.
class Pipeline {
 public:
  Pipeline(EventSource& source, std::unique_ptr<Ingest> ingest);
  ~Pipeline();

  // Runs `task` on the ingest thread, after every event sent so far, and returns its result.
  template <class Task>
  auto call(Task task) {
    return call_async(std::move(task)).get();
  }

  // The same without waiting, with a result and without.
  template <class Task>
  auto call_async(Task task) {
    using Answer = decltype(task(*ingest_));
    const auto job = std::make_shared<std::packaged_task<Answer(Ingest&)>>(std::move(task));
    std::future<Answer> answer = job->get_future();
    post([job](Ingest& ingest) { (*job)(ingest); });
    return answer;
  }
  void post(std::function<void(Ingest&)> task);

  std::vector<model::CodeRef> code_of(uint32_t pid);

  // Events flow only while somebody asks for them, at the quickest pace that anyone has asked for.
  Result<Subscription> request_events(Pace pace);

  // Nothing runs on the ingest thread once this has returned.
  void stop();

 private:
  EventSource& source_;
  const std::unique_ptr<Ingest> ingest_;
  std::mutex paces_mutex_;
  std::multiset<Pace> paces_{Pace::kIdle};
  std::thread thread_;
};

}  // namespace alloctrace::engine
