#include "engine/probes/batch_attachment.h"

#include <algorithm>
#include <set>

#include "os/process.h"

namespace alloctrace::engine {

BatchAttachment::BatchAttachment(uint32_t its_pid, std::vector<FileProbesRef> its_probes,
                                 Removed when_removed)
    : pid(its_pid),
      anchor(os::thread_with_memory(static_cast<pid_t>(its_pid))),
      probes(std::move(its_probes)),
      on_removed_(std::move(when_removed)) {}

// A process may pass its budget between two steps, so each step's events are handed over at once.
void BatchAttachment::open_all(const std::vector<BatchAttachmentRef>& batch) {
  std::set<FileProbesRef> files;
  for (const BatchAttachmentRef& each : batch)
    files.insert(each->probes.begin(), each->probes.end());
  for (const FileProbesRef& file : files) {
    for (size_t step = 0; step < file->set->steps(); ++step) {
      std::vector<BatchAttachment*> takers;
      std::vector<pid_t> anchors;
      for (const BatchAttachmentRef& each : batch) {
        if (each->is_closed() || std::ranges::count(each->probes, file) == 0) continue;
        takers.push_back(each.get());
        anchors.push_back(each->anchor);
      }
      std::vector<UniqueFd> events = file->set->open_step(step, anchors);
      for (size_t i = 0; i < takers.size(); ++i) {
        if (!events[i]) takers[i]->remove("the kernel refused its probes");
        const std::lock_guard lock(takers[i]->mutex_);
        if (!takers[i]->closed_) takers[i]->events_.push_back(std::move(events[i]));
      }
    }
  }
}

void BatchAttachment::remove(const std::string& reason) {
  if (!is_closed()) on_removed_(reason);
  close();
}

// In the reverse order, so that no allocation is seen whose free is not.
void BatchAttachment::close() {
  const std::lock_guard lock(mutex_);
  closed_ = true;
  while (!events_.empty()) events_.pop_back();
}

bool BatchAttachment::is_closed() const {
  const std::lock_guard lock(mutex_);
  return closed_;
}

}  // namespace alloctrace::engine
