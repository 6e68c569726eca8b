#pragma once

#include <absl/container/flat_hash_map.h>

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "engine/runtimes/runtime_code.h"
#include "engine/runtimes/runtime_stacks.h"

namespace alloctrace::engine {

class Runtimes;

// The language runtimes in one image. Their modules run on the thread of `Runtimes`, since reading
// a process's memory can block.
class ProcessRuntimes final : public RuntimeStacks,
                              public std::enable_shared_from_this<ProcessRuntimes> {
 public:
  ProcessRuntimes(Runtimes& owner, uint32_t pid, model::ImageId image);
  ~ProcessRuntimes();

  // Any thread may call these.

  // `mapping` is of a file that has a runtime, and may be known already.
  void add(const model::CodeMapping& mapping);
  // Drops each runtime whose code is no longer where it was.
  void keep_only(const std::function<bool(RuntimeAddress, const model::CodeRef&)>& is_mapped);
  runtime_layouts layouts() const;
  uint64_t epoch() const { return epoch_; }

  // Whether some runtime's layout has yet to be read from the process; and an attempt at that.
  bool needs_start() const { return needs_start_; }
  void request_start();

  // Runs `task` on the runtimes' thread, after any start that was requested, and waits for it.
  // False if that takes too long, and at once while such a task has yet to end.
  using Reading = std::function<void(const symbolizer::TargetMemory&, const runtime_layouts&)>;
  bool read_now(Reading task);

  // BPF no longer needs its layouts.
  void end();

  void add_description(std::string description) override;
  model::RawStack merge(const model::RawStack& native,
                        std::span<const runtime_frame> frames) override;

 private:
  class Memory;

  struct Loaded {
    ModuleRef module;
    uint64_t bias = 0;
    std::shared_ptr<symbolizer::Runtime> runtime;  // null if its frames cannot be read
    runtime_layouts layouts{};
    bool needs_start = false;

    RuntimeAddress code_start() const { return {module->runtime.code().address() + bias}; }
  };

  using FrameKey = std::array<uint64_t, 3>;
  struct Request {
    uint32_t index;
    runtime_frame frame;
    uint64_t pc;
  };

  std::vector<Loaded> loaded() const;
  void publish();  // under the lock
  void start_runtimes();
  uint64_t place(const runtime_frame& frame, uint64_t pc);
  void name_frames(RuntimeCode& code, const std::vector<Request>& requests);

  Runtimes& owner_;
  const model::ImageId image_;
  const std::unique_ptr<Memory> memory_;  // the runtimes' thread's
  std::atomic<uint64_t> epoch_ = 0;
  std::atomic<bool> needs_start_ = false;
  std::atomic<bool> is_start_requested_ = false;
  std::atomic<bool> is_reading_ = false;

  mutable std::mutex mutex_;
  std::vector<Loaded> loaded_;
  runtime_layouts layouts_{};
  code_range python_code_{};
  const char* language_ = "[runtime]";
  bool has_ended_ = false;
  std::vector<FrameKey> unnamed_;  // to be tried again when they are next met

  // The ingest thread's.
  struct Known {
    uint32_t index = 0;
    uint8_t tries = 0;
    bool is_requested = false;
  };
  std::shared_ptr<RuntimeCode> code_;
  model::CodeRef held_code_;  // the same, for stacks to point at
  absl::flat_hash_map<FrameKey, Known> known_;
  std::vector<Request> requests_;
  std::vector<uint64_t> merged_;
  uint64_t next_start_ns_ = 0;
};

}  // namespace alloctrace::engine
