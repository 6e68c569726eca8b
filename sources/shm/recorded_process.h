#pragma once

#include <array>
#include <atomic>
#include <deque>
#include <memory>
#include <mutex>

#include "engine/engine.h"
#include "engine/recorder_source.h"
#include "engine/runtimes/runtimes.h"
#include "sources/shm/code_map.h"
#include "sources/shm/ring_decoder.h"
#include "sources/shm/shared_memory.h"
#include "sources/shm/shared_tables.h"

namespace alloctrace::shm {

// One image that has connected: its region, and what the tracer knows of it.
class RecordedProcess {
 public:
  // An injected recorder has a control of its own, and its ring begins at `consumed`.
  RecordedProcess(uint32_t its_pid, model::ImageId its_image, uint32_t sample_bytes,
                  const SharedMemory<recorder_region>& region, engine::Engine& engine,
                  recorder_control* its_control = nullptr, uint64_t consumed = 0);

  recorder_region& region() const { return *region_; }

  // For the ingest thread. It applies at most one lap of the ring, which is all that was in it when
  // the call began, and returns how many records that was.
  uint64_t drain(model::Model& model);
  // Nothing more is read, and no thread waits any longer.
  void abandon();

  // Any thread may call the rest.

  uint64_t consumed() const { return consumed_; }
  bool has_records() const;
  bool waits_for_room() const;
  // Wakes the threads that wait for an answer or for room.
  void announce_progress() const;

  void add_findings(std::vector<Finding> findings);

  void begin_hooks(uint64_t return_address);
  void stop_hooks();
  engine::RecorderSource::Hooks hooks() const;

  const uint32_t pid;
  const model::ImageId image;
  recorder_control* const own_control;
  const std::shared_ptr<engine::ProcessRuntimes> runtimes;
  std::atomic<uint64_t> waited_ns = 0;  // for room in its ring
  std::atomic<uint64_t> estimated_allocations = 0;
  std::atomic<bool> has_new_code = false;
  std::atomic<bool> is_in_model = false;  // ingest has seen its start, or never will

  // The question thread's own.
  struct Pending {
    std::shared_ptr<std::atomic<bool>> is_done;
    uint64_t answer = 0;
    uint64_t deadline_ns = UINT64_MAX;  // when it is answered all the same
  };
  CodeMap code;
  SharedTables tables;
  uint64_t unloads = 0;                           // as of the latest scan
  std::shared_ptr<const RecordedProcess> parent;  // until it has started, if it was forked
  bool has_started = false;
  bool is_bypassed = false;
  std::vector<engine::ModuleRef> told_runtimes;
  unsigned start_attempts = 0;  // of its runtimes
  bool has_open_questions = false;
  std::array<Pending, QUESTION_SLOTS> pending;

 private:
  std::vector<Finding> take_findings(uint64_t end);

  const std::shared_ptr<recorder_region> region_;
  RingDecoder decoder_;
  std::atomic<uint64_t> consumed_;
  std::atomic<bool> is_abandoned_ = false;

  mutable std::mutex mutex_;
  std::deque<Finding> findings_;
  uint64_t findings_taken_ = 0;
  engine::RecorderSource::Hooks hooks_;
};

// Has the image's recordings say that CPython's small objects are counted.
void note_pymalloc(engine::Engine& engine, model::ImageId image);

}  // namespace alloctrace::shm
