#pragma once

#include <memory>
#include <optional>

#include "engine/engine.h"
#include "engine/pipeline.h"

namespace alloctrace::engine {

class ProcessCapture final : public Capture {
 public:
  static Result<std::unique_ptr<Capture>> start(Engine& engine, UnwindTableLoader& tables,
                                                std::mutex& control, const CaptureOptions& options);
  ~ProcessCapture() override;

  std::string process_name() const override { return name_; }
  int target_fd() const override { return ended_.get(); }
  bool over_budget() const override { return over_budget_; }
  std::vector<LiveBlock> live_blocks(pid_t pid) override;
  CaptureProgress progress() override;
  proto::Recording read() override;
  proto::Recording finish(proto::Recording::Ending ending) override;
  void catch_up(pid_t pid) override;
  bool needs_ptrace(pid_t pid) override;

 private:
  ProcessCapture(Engine& engine, UnwindTableLoader& tables, std::mutex& control,
                 const CaptureOptions& options, UniqueFd pidfd)
      : engine_(engine),
        pipeline_(engine.pipeline()),
        tables_(tables),
        control_(control),
        options_(options),
        pidfd_(std::move(pidfd)) {}

  uint32_t pid() const { return static_cast<uint32_t>(options_.pid); }
  Status begin();
  Status watch_for_end();
  Status prepare_target();
  Status open_window(model::InitialProcessState process);
  void scan_pagemaps();
  void detach_probes_early();
  model::Snapshot snapshot(proto::Recording::Ending ending);
  void close();

  Engine& engine_;
  Pipeline& pipeline_;
  UnwindTableLoader& tables_;
  std::mutex& control_;  // held while a capture starts or is taken down
  const CaptureOptions options_;
  const UniqueFd pidfd_;
  std::string name_;
  uint64_t start_unix_ns_ = 0;
  UniqueFd alarm_;       // an eventfd
  UniqueFd ended_;       // an epoll set of that and the pidfd
  Subscription events_;  // null once closed
  std::optional<uint64_t> config_ticket_;
  std::atomic<bool> over_budget_ = false;
  Subscription following_;
  model::Profile* profile_ = nullptr;  // the ingest thread's; null once closed
};

}  // namespace alloctrace::engine
