#pragma once

#include <absl/container/flat_hash_set.h>

#include <functional>
#include <span>
#include <variant>
#include <vector>

#include "abi/recorder.h"
#include "engine/runtimes/runtime_stacks.h"
#include "model/recorded_heap.h"

namespace alloctrace::shm {

// What the tracer has read from /proc for a process. It takes effect at the next RECORD_SYNC.
using Finding = std::variant<model::CodeMapping, proto::Refusal::Circumstances>;

// Applies one image's records (see abi/recorder.h) to the model. They may be anything at all: one
// that makes no sense is counted and skipped, and none can take more than a bounded amount of
// memory.
class RingDecoder {
 public:
  // `take_findings` returns those before the given number that it has not returned yet.
  using TakeFindings = std::function<std::vector<Finding>(uint64_t)>;
  RingDecoder(model::ImageId image, uint32_t sample_bytes, TakeFindings take_findings,
              engine::RuntimeStacks& runtimes)
      : image_(image),
        sample_bytes_(sample_bytes),
        take_findings_(std::move(take_findings)),
        runtimes_(runtimes) {}

  // `records` is the caller's own copy. No time in it can be later than `now_ns`.
  void apply(std::span<const word_pair> records, uint64_t now_ns, model::Model& model);

  // Tells the model of the calls that the process could not send, and of the bad records.
  void report_losses(uint64_t lost_events, model::Model& model);

  // Records of errors are bad ones until then.
  void expect_errors() { expects_errors_ = true; }

  // From the chosen blocks alone.
  double estimated_allocations() const { return estimated_allocations_; }

 private:
  struct Stack : model::RepeatedStack {
    bool is_whole = false;
  };

  // What has come of a stack that is not whole yet, beside its native frames.
  struct RuntimeParts {
    std::vector<runtime_frame> frames;
    std::string description;
  };

  Stack* find_stack(uint64_t id) {
    return id < stacks_.size() && stacks_[id].is_whole ? &stacks_[id] : nullptr;
  }
  bool apply_rare(const word_pair& record, uint64_t now_ns, model::RecordedHeap& heap);
  bool add_error_word(const word_pair& record, model::RecordedHeap& heap);
  bool add_frames(const word_pair& record);
  bool add_runtime_part(const word_pair& record);
  RuntimeParts take_runtime_parts(uint64_t id);
  void finish_stack(uint64_t id);

  const model::ImageId image_;
  const uint32_t sample_bytes_;
  const TakeFindings take_findings_;
  engine::RuntimeStacks& runtimes_;
  model::AddressSpace space_;
  std::vector<Stack> stacks_;                                  // by ID
  absl::flat_hash_map<uint64_t, RuntimeParts> runtime_parts_;  // the same
  size_t description_bytes_ = 0;                               // in those
  std::optional<proto::Refusal::Circumstances> memory_limits_;
  bool expects_errors_ = false;
  absl::flat_hash_set<uint32_t> reallocating_;                        // threads
  absl::flat_hash_map<uint64_t, std::vector<uint64_t>> error_words_;  // by the error's number
  uint64_t bad_records_ = 0;
  double estimated_allocations_ = 0;
};

}  // namespace alloctrace::shm
