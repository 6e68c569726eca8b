#pragma once

#include <memory>
#include <mutex>

#include "engine/injector.h"
#include "sources/shm/attach/hook_installer.h"
#include "sources/shm/recorder_server.h"

namespace alloctrace::shm {

// One use of a process's injected recorder, which all of an engine's captures of that process
// share. Destroying it ends the recording and takes the hooks out. Any thread may call it.
class InjectedSession {
 public:
  InjectedSession(engine::Engine& engine, std::shared_ptr<RecorderServer> server, HookTarget target,
                  HookInstaller::Recorder recorder, uint32_t interval);
  ~InjectedSession();

  static std::unique_ptr<engine::InjectedRecorder> share(std::shared_ptr<InjectedSession> session);

  engine::InjectedRecorder::State state() const;

 private:
  class Share;

  void begin(model::ImageId image);
  void count_exact_shares(int change);
  void publish_state() const;
  bool is_current() const;
  RuntimeAddress address_of(int32_t place) const;
  std::vector<proto::Allocator> allocators_from(size_t first);
  engine::InjectedRecorder::Cost cost() const;

  engine::Engine& engine_;
  const std::shared_ptr<RecorderServer> server_;
  const HookInstaller::Recorder recorder_;
  const uint32_t interval_;
  const uint64_t first_position_;
  const uint64_t start_ns_;
  const uint64_t start_ticks_;

  std::mutex allocators_mutex_;
  HookTarget target_;  // that guards its `code` and `allocators`

  mutable std::mutex mutex_;
  std::shared_ptr<RecordedProcess> process_;  // once it has begun
  int exact_shares_ = 0;
};

}  // namespace alloctrace::shm
