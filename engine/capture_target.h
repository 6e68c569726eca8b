#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "engine/event_source.h"
#include "engine/injector.h"
#include "engine/options.h"
#include "engine/slowdown_meter.h"
#include "model/profile.h"
#include "os/process.h"

namespace alloctrace::engine {

class Engine;
class Ingest;

// One process of a capture: its events, its hooks or probes, and what those cost it. govern() has a
// thread of its own; the rest is called by one thread at a time.
class CaptureTarget {
 public:
  // An exact capture has blocks chosen at this interval, in case it must go over to sampling.
  static constexpr uint32_t kFallbackSampleBytes = 32 << 10;

  // Whether the source sends its events already, as it does for a captured process's child.
  enum class Followed { kNotYet, kAlready };

  // Returns when its hooks or probes are in, or refusal() says why they are not.
  static Result<std::shared_ptr<CaptureTarget>> open(Engine& engine, const CaptureOptions& options,
                                                     pid_t pid, Followed followed,
                                                     std::function<void()> on_over_budget);
  ~CaptureTarget();

  pid_t pid() const { return pid_; }
  int pidfd() const { return pidfd_.get(); }
  const std::string& name() const { return initial_.facts.name(); }
  bool has_ended() const { return os::has_ended(pidfd_.get()); }
  // Why it has neither hooks nor probes.
  const std::optional<Error>& refusal() const { return refusal_; }

  // On the ingest thread, unless the profile has the process already.
  Status join(Ingest& ingest, model::Profile& profile, uint64_t start_ns);
  // Once the profile has it. `image_start_ns` is 0 for an image that predates the capture.
  void begin(model::Profile& profile, model::ImageId image, uint64_t image_start_ns);
  model::ImageId image() const { return image_; }

  // Lists any allocator that it has loaded since, and has the engine told of an exec.
  void look_for_changes();
  // Takes the place of the hooks that an exec has ended.
  void follow_exec();

  // Measures the cost since the last call. False if it is too high, and sampling cannot lower it.
  bool govern(uint64_t probe_hit_ns);
  bool has_hit_probes() const;
  struct Progress {
    double slowdown = 1;
    bool has_begun_sampling = false;
  };
  Progress progress() const;
  void record_cost();
  void read_thread_names();

  void detach_probes_early();
  void stop_wanting_every_call();
  bool is_following() const { return following_ != nullptr; }
  void stop_following() { following_.reset(); }
  void close();

 private:
  struct Reading {
    uint64_t time_ns = 0;
    uint64_t cpu_ns = 0;
    InjectedRecorder::Cost recorder;
    uint64_t hits = 0;
  };

  CaptureTarget(Engine& engine, const CaptureOptions& options, pid_t pid, UniqueFd pidfd);

  Status follow(Followed followed);
  std::vector<model::CodeRef> load_tables();
  std::string why_probes(const std::vector<model::CodeRef>& code);
  Status instrument();
  InheritMode inherit_mode() const;
  std::optional<Reading> read_cost() const;
  bool go_over_to_sampling(std::unique_lock<std::mutex>& lock);
  void change_member(std::function<void(model::Profile::Member&)> change);

  Engine& engine_;
  const CaptureOptions& options_;
  const pid_t pid_;
  const UniqueFd pidfd_;
  uint64_t config_ticket_ = 0;
  Subscription following_;
  model::InitialProcessState initial_;
  std::string probes_reason_;
  std::optional<Error> refusal_;
  bool has_noted_end_ = false;  // of its recorder

  mutable std::mutex mutex_;  // for the rest
  std::shared_ptr<InjectedRecorder> recorder_;
  model::Profile* profile_ = nullptr;  // only to tell its members by
  model::ImageId image_ = 0;
  SlowdownMeter meter_;
  std::optional<Reading> reading_;
  bool has_begun_sampling_ = false;
  bool ended_capture_ = false;
  double excess_records_ = 0;
};

}  // namespace alloctrace::engine
