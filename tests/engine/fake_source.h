// An event source that needs no root: tests send its events, and look at the probes asked of it.
#pragma once

#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>

#include "engine/engine.h"
#include "engine/module_cache.h"

namespace alloctrace::testing {

class FakeSource final : public engine::EventSource,
                         private engine::UnwindTableStore,
                         private engine::DeathWatch {
 public:
  // The engine owns the source.
  static std::unique_ptr<engine::Engine> make_engine(FakeSource*& source,
                                                     const engine::EngineOptions& options = {});

  // A call_event, free_event or process_event. Its image, PID and time are filled in.
  template <class Event>
  void send(pid_t pid, Event event) {
    send_bytes(pid, event.header, sizeof event);
  }

  // A child of `parent`, with copies of the events that it can inherit.
  void fork(pid_t parent, pid_t child);
  void add_hits(pid_t pid, uint64_t hits);
  void raise_alarm(pid_t pid);
  void hold(const hold_request& request);

  bool has_probes(pid_t pid) const;
  uint32_t marks(pid_t pid) const;

  bool reliable_holds = true;

  Status set_pace(engine::Pace) override { return {}; }
  std::optional<engine::Batch> take() override;
  void post(std::function<void()> command) override { queue({.commands = {std::move(command)}}); }
  void fence() override {}
  void stop() override;
  Result<engine::Subscription> follow(pid_t pid, engine::InheritMode) override;
  Result<uint32_t> watch(const watch_request& request) override;
  void unwatch(pid_t pid) override;
  std::optional<traced_process> find_process(pid_t pid) const override;
  std::vector<traced_process> processes() const override;
  engine::DeathWatch& deaths() override { return *this; }
  engine::ModuleCache& modules() override { return modules_; }
  Result<std::unique_ptr<engine::ProbeSet>> define_probes(const engine::MappedModule&,
                                                          std::span<const engine::Probe>) override;
  Result<engine::Subscription> on_alarm(std::function<void(const event_header&)> handler) override;
  Result<engine::Subscription> on_hold(engine::HoldHandler handler) override;
  void mark_process(pid_t pid, uint32_t probe_marks) override;
  void mark_prepared(const file_key&, uint32_t) override {}
  engine::SourceActivity activity() const override { return {}; }
  engine::SourceLosses losses() const override { return {}; }
  engine::SourceDescription describe() const override { return {"fake", 0, reliable_holds}; }

 private:
  class FakeProbeSet;

  // An event is a pipe, whose reading end tells when it has been closed.
  struct OpenEvent {
    std::vector<pid_t> processes;
    bool inherited;
    UniqueFd reading_end;
  };

  void queue(engine::Batch batch);
  void send_bytes(pid_t pid, event_header& header, size_t bytes);
  UniqueFd open_event(pid_t pid, bool inherited);

  Result<unwind_table> add_table(std::span<const unwind_row>) override { return unwind_table{}; }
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
  bool stopped_ = false;
  std::map<pid_t, traced_process> processes_;
  std::map<pid_t, uint32_t> marks_;
  std::vector<OpenEvent> events_;
  uint32_t last_image_ = 0;
  std::function<void(const event_header&)> alarm_handler_;
  engine::HoldHandler hold_handler_;
};

}  // namespace alloctrace::testing
