#include "engine/pipeline.h"

namespace alloctrace::engine {

Pipeline::Pipeline(EventSource& source, std::unique_ptr<Ingest> ingest)
    : source_(source), ingest_(std::move(ingest)), thread_(start_quiet_thread("ingest", [this] {
        while (auto batch = source_.take()) ingest_->apply(*batch);
      })) {}

Pipeline::~Pipeline() { stop(); }

void Pipeline::stop() {
  source_.stop();
  if (thread_.joinable()) thread_.join();
}

void Pipeline::post(std::function<void(Ingest&)> task) {
  source_.post([this, task = std::move(task)] { task(*ingest_); });
}

std::vector<model::CodeRef> Pipeline::code_of(uint32_t pid) {
  return call([pid](Ingest& ingest) { return ingest.model().spaces().of(pid).code(); });
}

Result<Subscription> Pipeline::request_events(Pace pace) {
  const std::lock_guard lock(paces_mutex_);
  return source_.set_pace(std::max(pace, *paces_.rbegin())).map([&] {
    return Subscription(this, [this, entry = paces_.insert(pace)](void*) {
      const std::lock_guard ending(paces_mutex_);
      paces_.erase(entry);
      static_cast<void>(source_.set_pace(*paces_.rbegin()));  // only attaching can fail
    });
  });
}

}  // namespace alloctrace::engine
