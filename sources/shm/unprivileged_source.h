#pragma once

#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>

#include "engine/engine.h"

namespace alloctrace::shm {

// The event source where there is no BPF. It has no probes, mappings, pages or deaths. Its only
// events are the starts and ends of images, which a ProcessWatch gives it.
class UnprivilegedSource final : public engine::EventSource,
                                 private engine::UnwindTableStore,
                                 private engine::DeathWatch {
 public:
  // Both say when, and of which process. The first gives the event its image, and returns that.
  model::ImageId start_image(process_event event);
  void end_image(process_event event);

  // A process that counts as running, though it may have no image yet.
  void add_process(pid_t pid);

  // The image of the process that watch() was first called for.
  static constexpr model::ImageId kFirstImage = 1;

  Status set_pace(engine::Pace) override { return {}; }
  std::optional<engine::Batch> take() override;
  void post(std::function<void()> command) override;
  void fence() override {}
  void stop() override;
  Result<engine::Subscription> follow(pid_t, engine::InheritMode) override { return nullptr; }
  Result<uint32_t> watch(const watch_request& request) override;
  void unwatch(pid_t pid) override;
  std::optional<traced_process> find_process(pid_t pid) const override;
  std::vector<traced_process> processes() const override;
  engine::DeathWatch& deaths() override { return *this; }
  engine::ModuleCache& modules() override { return modules_; }
  Result<std::unique_ptr<engine::ProbeSet>> define_probes(const engine::MappedModule&,
                                                          std::span<const engine::Probe>) override {
    return fail(ErrorKind::kDenied, "probes need root");
  }
  Result<engine::Subscription> on_alarm(std::function<void(const event_header&)>) override {
    return nullptr;
  }
  Result<engine::Subscription> on_hold(engine::HoldHandler) override { return nullptr; }
  void mark_process(pid_t, uint32_t) override {}
  void mark_prepared(const file_key&, uint32_t) override {}
  engine::SourceActivity activity() const override { return {}; }
  engine::SourceLosses losses() const override { return {}; }
  engine::SourceDescription describe() const override { return {}; }

 private:
  void queue(const process_event& event);

  Result<unwind_table> add_table(std::span<const unwind_row>) override {
    return fail(ErrorKind::kUnsupported, "there is no BPF");
  }
  void remove_table(unwind_table) override {}
  std::optional<unwind_chunk> read_chunk(unwind_chunk_key) const override { return {}; }
  Status bind_table(const file_key&, unwind_table) const override { return {}; }
  void unbind_table(const file_key&, unwind_table) const override {}

  std::optional<death_note> note_of(uint32_t) const override { return {}; }
  std::vector<memory_facts> deaths_since(uint64_t) const override { return {}; }
  Result<std::vector<memory_facts>> list_processes(std::vector<memory_facts>) override {
    return {};
  }
  std::optional<death_note> describe(uint32_t) override { return {}; }

  engine::ModuleCache modules_{*this};
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<engine::Batch> batches_;
  bool is_stopped_ = false;
  std::map<pid_t, traced_process> processes_;
  model::ImageId last_image_ = 0;
};

}  // namespace alloctrace::shm
