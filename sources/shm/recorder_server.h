#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "sources/shm/questions.h"
#include "sources/shm/recorder_socket.h"
#include "sources/shm/shared_memory.h"

namespace alloctrace::shm {

// The tracer's side of every recorder in a run, or of every injected one. Three threads work for
// it:
//
//   recorders   lets a run's processes connect, and gives each its region
//   questions   answers them
//   heartbeat   keeps their clock, and has ingest empty the rings that hold records
//
// It must be destroyed before the engine. Processes that are still running then go on unrecorded.
class RecorderServer final : private engine::RecorderSource {
 public:
  static Result<std::unique_ptr<RecorderServer>> start(std::optional<RecorderSocket> socket,
                                                       engine::Engine& engine,
                                                       ProcessTracker& tracker,
                                                       uint32_t sample_bytes);
  ~RecorderServer();

  // Whether some process has forked, and its child has not been heard from.
  bool awaits_children() const;

  // For an injected recorder, whose image the model has. Removing it applies its last records.
  void add(const std::shared_ptr<RecordedProcess>& process);
  void remove(const std::shared_ptr<RecordedProcess>& process);

 private:
  using InHand = std::array<std::atomic<bool>, UNCONNECTED_SLOTS>;
  using Processes = std::map<model::ImageId, std::shared_ptr<RecordedProcess>>;

  RecorderServer(std::optional<RecorderSocket> socket, SharedMemory<recorder_control> control,
                 engine::Engine& engine, ProcessTracker& tracker, uint32_t sample_bytes);

  void drain(model::Model& model) override;
  void finish(model::Model& model, model::ImageId image) override;
  std::optional<Hooks> hooks_in(model::ImageId image) const override;

  std::shared_ptr<const Processes> processes() const;
  void change_processes(const std::function<void(Processes&)>& change);
  void admit(const RecorderSocket& socket, const RecorderSocket::Caller& caller);
  void serve_questions();
  void find_unconnected();
  bool serve_unconnected(pid_t own_pid, const std::function<void()>& done);
  void keep_time();
  void request_drain();

  std::optional<RecorderSocket> socket_;
  const SharedMemory<recorder_control> control_;
  engine::Engine& engine_;
  ProcessTracker& tracker_;
  const uint32_t sample_bytes_;
  Questions questions_;

  mutable std::mutex mutex_;
  std::shared_ptr<const Processes> processes_;  // replaced, never changed
  std::atomic<bool> is_drain_requested_ = false;
  uint32_t reported_lost_processes_ = 0;  // the ingest thread's
  // Which of the unconnected children are being served.
  const std::shared_ptr<InHand> in_hand_ = std::make_shared<InHand>();

  std::atomic<bool> is_stopping_ = false;
  UniqueFd stop_;  // an eventfd
  std::vector<std::thread> threads_;
};

}  // namespace alloctrace::shm
