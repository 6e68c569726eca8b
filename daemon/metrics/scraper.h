#pragma once

#include <cstdint>
#include <functional>
#include <future>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "base/result.h"
#include "base/task_thread.h"
#include "daemon/agent/agent.h"
#include "daemon/dumps/dumper.h"
#include "daemon/metrics/heap_history.h"
#include "daemon/metrics/metrics_collector.h"
#include "daemon/metrics/service_table.h"
#include "daemon/metrics/settings.h"
#include "engine/engine.h"

namespace alloctrace::daemon {

// The daemon's figures about itself.
struct DaemonFigures {
  proto::AgentStatus agent;
  engine::EngineStatus engine;
  uint64_t dumps_written = 0;
  uint64_t dumps_skipped = 0;
  uint64_t dump_errors = 0;
  uint64_t snapshots = 0;
};

// One snapshot and all that follows from it, shared by the requests that come at about its time.
struct Scrape {
  using Body = Result<std::shared_ptr<const std::string>>;

  // What `make` gives, made once for each `key`. Any thread may call it.
  Body shared_body(const std::string& key, const std::function<Body()>& make) const;

  uint64_t taken_ns = 0;
  MetricsSettings settings;
  MetricsSnapshot snapshot;  // of processes alone
  ServiceSet services;
  DaemonFigures own;
  std::shared_future<StackFigureSet> stacks;  // ready once they are named; not valid if not read

 private:
  mutable std::mutex mutex_;
  mutable std::map<std::string, Body> bodies_;
};

using ScrapeRef = std::shared_ptr<const Scrape>;

// Takes snapshots when they are asked for, and does nothing in between. Any thread may call it.
class Scraper {
 public:
  static constexpr uint64_t kFreshNs = 1'000'000'000;

  enum class Stacks {
    kNo,
    kUnlessBusy,  // naming those of an earlier snapshot
    kYes,         // which may mean waiting for that
  };

  Scraper(engine::Engine& engine, Agent& agent, MetricsCollector& collector,
          const DumpCounts& dumps)
      : engine_(engine), agent_(agent), collector_(collector), dumps_(dumps) {}

  void configure(const MetricsSettings& settings, uint64_t least_growth_bytes);

  // The latest, unless that is older than `max_age_ns`.
  Result<ScrapeRef> take(Stacks stacks, uint64_t max_age_ns = kFreshNs);

  // Says that the change from now to `length_ns` later will be asked for.
  void expect_delta(uint64_t length_ns);

 private:
  Result<ScrapeRef> read(bool with_stacks);
  DaemonFigures read_daemon_figures();
  StackFigureSet name_and_add(MetricsSnapshot snapshot, uint64_t asked_ns, const IdlePeriod& idle);

  engine::Engine& engine_;
  Agent& agent_;
  MetricsCollector& collector_;
  const DumpCounts& dumps_;

  std::mutex mutex_;
  MetricsSettings settings_;
  uint64_t least_growth_bytes_ = 0;
  ScrapeRef latest_;
  DaemonFigures own_;
  ServiceTable services_;
  IdlePeriod idle_;
  CountsByLabels counted_for_history_;
  std::shared_future<StackFigureSet> naming_;

  // The naming thread's while `naming_` is not ready. That may take seconds, which /metrics cannot
  // wait for.
  SymbolizedStackCache cache_;
  HeapHistory history_;
  TaskThread naming_thread_{"scrapes", 1};
};

}  // namespace alloctrace::daemon
