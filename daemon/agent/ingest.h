#pragma once

#include <absl/container/flat_hash_set.h>

#include "daemon/agent/batch.h"
#include "daemon/agent/deferred_walks.h"
#include "daemon/agent/engine.h"
#include "daemon/agent/prober.h"
#include "daemon/model/model.h"

namespace alloctrace::agent {

// Feeds the model from batches, and tells the prober and the table loader of new code. One thread
// owns it, and does no file I/O.
class Ingest {
 public:
  Ingest(const kernel::Programs& programs, TableLoader& tables, Prober& prober)
      : programs_(programs), tables_(tables), prober_(prober), walks_(tables) {}

  void apply(Batch& batch);

  model::Model& model() { return model_; }

  // Has the prober look at all that a watched process has mapped.
  void examine_process(uint32_t pid, uint64_t time_ns);

  // Stops tracing a process that no profile watches.
  void drop_process(uint32_t pid);

  // Brings the loss counters that the kernel keeps into the model.
  void collect_losses();

  EngineStatus status();

 private:
  void apply(const SideEvent& event);
  void apply(const event_header& event);
  void apply_call(const call_event& event);
  void map_code(const SideEvent& event, const model::CodeMapping& mapping);
  void start_image(const process_event& event);
  void end_image(const process_event& event);
  Prober::Sighting sight(uint32_t pid, model::ImageId image, uint64_t time_ns,
                         std::vector<model::CodeRef> code);
  void count_unprobed_unless(bool accepted);

  const kernel::Programs& programs_;
  TableLoader& tables_;
  Prober& prober_;
  model::Model model_;
  DeferredWalks walks_;
  absl::flat_hash_set<uint32_t> in_exec_;  // the new program is being mapped; no image has it yet
  EngineStatus totals_;
  uint64_t collected_processes_ = 0;
  uint64_t collected_syscalls_ = 0;
};

}  // namespace alloctrace::agent
