// What the agent tells of its processes, living and dead.
#include <algorithm>

#include "base/clock.h"
#include "daemon/agent/agent.h"
#include "daemon/agent/own_cost.h"
#include "daemon/agent/process_row.h"
#include "engine/pagemap_scan.h"
#include "engine/process_facts.h"

namespace alloctrace::daemon {

bool Agent::watches(pid_t pid) {
  const auto process = engine_.source().find_process(pid);
  return process && process->settings.follow_children != 0;
}

std::vector<proto::WatchedProcess> Agent::processes() {
  pipeline_.call([](engine::Ingest&) {});  // so that a process that has just started is listed
  const uint64_t least_growth_bytes = policy().growth_bytes;
  std::vector<proto::WatchedProcess> rows;
  std::vector<model::ImageId> images;
  for (const auto& [pid, process] : watched()) {
    std::optional<model::Rss> rss;
    const auto facts = engine::read_facts(pid, &rss);
    if (!facts || !rss) continue;
    proto::WatchedProcess& row = rows.emplace_back();
    images.push_back(process.image);
    describe_identity(*facts, row);
    row.set_resident_bytes(rss->anonymous_bytes + rss->file_bytes);
    row.set_anonymous_bytes(rss->anonymous_bytes);
    governor_->describe(pid, row);
    const size_t rule = process.decision ? process.decision->rule : 0;
    row.set_reason(rule == 0 ? "ignored in the config" : fmt::format("ignored by rule {}", rule));
  }
  pipeline_.call([&](engine::Ingest& ingest) {
    ingest.collect_losses();
    for (size_t i = 0; i < rows.size(); ++i) {
      if (model::ContinuousProfile* continuous = ingest.model().continuous_profile(images[i])) {
        describe_heap(*continuous, least_growth_bytes, rows[i]);
      } else if (ingest.model().image_of(rows[i].pid()) != images[i]) {
        rows[i].clear_pid();  // it has ended or is another program by now
      }
    }
  });
  for (size_t i = 0; i < rows.size(); ++i) {
    const std::string refusal = attacher_.refusal(images[i]);
    if (refusal.empty() || rows[i].source() == proto::WatchedProcess::SOURCE_SAMPLER) continue;
    rows[i].set_sampler_advised(false);
    rows[i].set_reason(
        fmt::format("{}; the sampler was not attached: {}", rows[i].reason(), refusal));
  }
  std::erase_if(rows, [](const proto::WatchedProcess& row) { return row.pid() == 0; });
  return rows;
}

proto::AgentStatus Agent::status() {
  proto::AgentStatus status;
  const engine::SourceDescription source = engine_.source().describe();
  status.set_mapping_hook(source.mapping_hook);
  pipeline_.call([&](engine::Ingest& ingest) {
    for (const auto& [pid, image] : ingest.model().running()) {
      const model::ContinuousProfile* continuous = ingest.model().continuous_profile(image);
      if (continuous == nullptr) continue;
      status.set_watched_processes(status.watched_processes() + 1);
      status.set_model_bytes(status.model_bytes() + continuous->memory_bytes());
    }
  });
  governor_->describe(status);
  status.set_evictions(evictions_);
  status.set_missed_deaths(missed_deaths_);
  status.set_bpf_bytes(source.kernel_bytes);
  measure_own_cost(status);
  return status;
}

void Agent::label(proto::Recording& recording) const {
  recording.set_origin(proto::Recording::ORIGIN_AGENT);
  recording.set_start_unix_ns(start_unix_ns_);
}

// One process at a time, so that a dump of the whole host does not hold up ingest.
Result<proto::Recording> Agent::dump(const std::vector<pid_t>& pids, bool with_regions) {
  pipeline_.call([](engine::Ingest& ingest) { ingest.collect_losses(); });
  const uint64_t least_growth_bytes = policy().growth_bytes;
  const std::map<uint32_t, Watched> all = watched();
  model::Snapshot snapshot;
  for (const pid_t process : pids) {
    const auto pid = static_cast<uint32_t>(process);
    const auto found = all.find(pid);
    if (found == all.end()) continue;
    const model::ImageId image = found->second.image;
    const auto facts = engine::read_facts(pid);
    const auto scan = engine::scan_pagemap(pid, image);
    pipeline_.call([&](engine::Ingest& ingest) {
      model::Model& model = ingest.model();
      model::ContinuousProfile* continuous = model.continuous_profile(image);
      if (continuous == nullptr) return;
      const uint64_t now_ns = monotonic_ns();
      if (facts) engine::refresh_facts(*facts, continuous->member().facts);
      if (scan) model.apply_pagemap_scan({now_ns, image}, *scan);
      continuous->write(now_ns, model.shared_losses(), least_growth_bytes, with_regions, snapshot);
      snapshot.recording().mutable_processes()->rbegin()->set_resident_unconfirmed(!scan);
    });
  }
  if (snapshot.recording().processes().empty()) {
    if (pids.size() != 1) return fail(ErrorKind::kNotFound, "the agent watches no such process");
    if (all.contains(static_cast<uint32_t>(pids[0]))) {
      return fail(ErrorKind::kNotFound,
                  "the agent's config ignores process {}, or it has just ended", pids[0]);
    }
    return fail(ErrorKind::kNotFound, "the agent does not watch process {}", pids[0]);
  }
  label(snapshot.recording());
  snapshot.recording().set_ending(proto::Recording::ENDING_STILL_RUNNING);
  return engine_.symbolize(std::move(snapshot));
}

void Agent::on_death(WantsDeath wanted, DeliverDeath deliver) {
  pipeline_.call([&](engine::Ingest&) { wants_death_ = nullptr; });
  deaths_.run([&] { deliver_death_ = std::move(deliver); });
  pipeline_.call([&](engine::Ingest&) { wants_death_ = std::move(wanted); });
}

void Agent::image_ended(uint32_t pid, const model::ImageEnd& end,
                        std::unique_ptr<model::ContinuousProfile> continuous,
                        const proto::Losses& losses) {
  forget(pid, end.image);
  if (!continuous || !wants_death_ || end.fate == proto::Process::FATE_REPLACED) return;
  const engine::Death death{pid,           end.image,  end.time_ns,
                            end.exit_code, end.signal, continuous->last_failure_ns};
  if (!wants_death_(death)) return;
  const bool queued = deaths_.post([this, death, losses,
                                    last = std::shared_ptr(std::move(continuous))] {
    if (!deliver_death_) return;
    const auto snapshot = std::make_shared<model::Snapshot>();
    last->write(death.time_ns, losses, policy().growth_bytes, true, *snapshot);
    label(snapshot->recording());
    snapshot->recording().set_ending(proto::Recording::ENDING_TARGET_EXITED);
    deliver_death_(death, [&engine = engine_, snapshot] { return engine.symbolize(*snapshot); });
  });
  if (!queued) ++missed_deaths_;
}

}  // namespace alloctrace::daemon
