#include "daemon/metrics/metrics_text.h"

#include <absl/container/flat_hash_map.h>
#include <absl/strings/ascii.h>
#include <fmt/format.h>

#include <algorithm>
#include <initializer_list>
#include <iterator>
#include <set>
#include <vector>

namespace alloctrace::daemon {
namespace {

constexpr const char* kOtherSites = "other";

// A family's series must stand together, so each is begun and then filled.
class MetricsWriter {
 public:
  using LabelList = std::initializer_list<std::pair<std::string_view, std::string_view>>;

  MetricsWriter& family(std::string_view name, std::string_view help) {
    name_ = name;
    fmt::format_to(std::back_inserter(text_),
                   "# HELP alloctrace_{0} {1}\n# TYPE alloctrace_{0} {2}\n", name, help,
                   name.ends_with("_total") ? "counter" : "gauge");
    return *this;
  }

  template <class Number>
  MetricsWriter& add(Number value, LabelList labels = {}) {
    (text_ += "alloctrace_") += name_;
    char before = '{';
    for (const auto& [label, text] : labels) {
      ((text_ += std::exchange(before, ',')) += label) += "=\"";
      for (const char byte : text) {
        if (byte == '\\' || byte == '"' || byte == '\n') text_ += '\\';
        text_ += byte == '\n' ? 'n' : byte;
      }
      text_ += '"';
    }
    fmt::format_to(std::back_inserter(text_), "{} {}\n", before == ',' ? "}" : "", value);
    return *this;
  }

  template <class Number>
  MetricsWriter& add(const std::optional<Number>& value, LabelList labels) {
    return value ? add(*value, labels) : *this;
  }

  template <class Figure>
  void add_each(const ServiceSet& services, const Figure& figure) {
    for (const auto& [name, service] : services.by_name) {
      add(std::invoke(figure, service), {{"service", name}});
    }
  }

  std::string take() { return std::move(text_); }

 private:
  std::string text_;
  std::string_view name_;
};

double in_seconds(uint64_t time_ns) { return static_cast<double>(time_ns) / 1e9; }

std::optional<double> heap_coverage(const ServiceFigures& service) {
  if (service.anonymous_bytes == 0) return {};
  return static_cast<double>(service.heap.covered_bytes()) /
         static_cast<double>(service.anonymous_bytes);
}

void write_service_gauges(const ServiceSet& services, MetricsWriter& out) {
  out.family("service_processes", "Running processes, by the best source of evidence on each.");
  for (const auto& [name, service] : services.by_name) {
    for (const auto& [source, count] : service.processes) {
      const std::string word = absl::AsciiStrToLower(proto::WatchedProcess::Source_Name(source));
      out.add(count, {{"service", name}, {"source", word.substr(word.find('_') + 1)}});
    }
  }
  out.family("service_resident_bytes", "Memory in RAM, files and shared memory included.")
      .add_each(services, &ServiceFigures::resident_bytes);
  out.family("service_anonymous_bytes", "Anonymous memory in RAM.")
      .add_each(services, &ServiceFigures::anonymous_bytes);
  out.family("service_swap_bytes", "Anonymous memory in swap.")
      .add_each(services, &ServiceFigures::swap_bytes);
  out.family("service_mapped_bytes", "Address space held through mapping calls that were seen.")
      .add_each(services, &ServiceFigures::mapped_bytes);
  out.family("service_live_heap_bytes",
             "Allocated and not freed, in the processes whose heap is being followed now.")
      .add_each(services, [](const auto& service) { return service.heap.bytes(); });
  out.family("service_live_heap_below_bytes",
             "In place of the live heap when no sampled block is live: what it is less than.")
      .add_each(services, [](const auto& service) { return service.heap.below_bytes(); });
  out.family("service_heap_coverage_ratio",
             "The share of anonymous memory that the heap figures speak for.")
      .add_each(services, heap_coverage);
  out.family("service_growth_bytes_per_second",
             "The slope of anonymous and swapped memory over the growth window.")
      .add_each(services, &ServiceFigures::growth_bytes_per_second);
  out.family("service_rising_processes", "Processes whose memory keeps reaching new highs.")
      .add_each(services, &ServiceFigures::rising_processes);
  out.family("service_limit_usage_ratio", "How much of a limit is used, where it is nearest.");
  for (const auto& [name, service] : services.by_name) {
    out.add(service.limits.cgroup, {{"service", name}, {"limit", "cgroup"}})
        .add(service.limits.address_space, {{"service", name}, {"limit", "address_space"}})
        .add(service.limits.data, {{"service", name}, {"limit", "data"}})
        .add(service.limits.mappings, {{"service", name}, {"limit", "mappings"}});
  }
  out.family("other_services", "Running services that are summed as service=\"other\".")
      .add(services.others);
}

void write_containers(const ServiceSet& services, const MetricsSnapshot& snapshot,
                      MetricsWriter& out) {
  constexpr size_t kMaxContainersListed = 2000;
  std::set<Labels> containers;
  for (const ProcessMetrics& process : snapshot.processes) {
    if (process.labels.container.empty() || containers.size() == kMaxContainersListed ||
        !services.by_name.contains(process.labels.service)) {
      continue;
    }
    Labels labels = process.labels;
    labels.process.clear();
    containers.insert(std::move(labels));
  }
  out.family("container_info", "1 for each running container of a service that is named.");
  for (const Labels& labels : containers) {
    out.add(1, {{"service", labels.service},
                {"container", labels.container},
                {"image", labels.image},
                {"pod", labels.pod},
                {"namespace", labels.pod_namespace}});
  }
}

void write_service_counters(const ServiceSet& services, MetricsWriter& out) {
  out.family("service_allocated_bytes_total", "Bytes allocated while the heap was being followed.")
      .add_each(services, [](const auto& service) { return service.counts.allocated.bytes; });
  out.family("service_allocations_total", "Allocations while the heap was being followed.")
      .add_each(services, [](const auto& service) { return service.counts.allocated.count; });
  out.family("service_refusals_total", "Allocations and mapping calls that failed.")
      .add_each(services, [](const auto& service) { return service.counts.failures; });
  out.family("service_oom_kills_total", "Processes that the kernel's OOM killer ended.")
      .add_each(services, [](const auto& service) { return service.counts.oom_kills; });
}

template <class Figure>
void write_sites(const ServiceSet& services, const StackFigureSet& stacks,
                 const Selection& selection, size_t most, const Figure& figure,
                 MetricsWriter& out) {
  std::map<std::string_view, absl::flat_hash_map<std::string_view, uint64_t>> by_service;
  for (const StackFigureSet::Process& process : stacks.processes) {
    if (!selection.has(process.facts)) continue;
    const std::string& name = process.facts.labels.service;
    auto& sites =
        by_service[services.by_name.contains(name) ? std::string_view(name) : kOtherServices];
    // Prefetches in passes, so that the cache misses of all stacks overlap.
    for (const StackFigures& figures : process.stacks) __builtin_prefetch(&figures.stack->site);
    for (const StackFigures& figures : process.stacks)
      __builtin_prefetch(figures.stack->site.data());
    for (const StackFigures& figures : process.stacks) {
      if (const uint64_t bytes = figure(figures)) sites[figures.stack->site] += bytes;
    }
  }
  for (auto& [service, sites] : by_service) {
    // A function may have that name too.
    const auto namesake = sites.extract(kOtherSites);
    uint64_t rest = namesake ? namesake.mapped() : 0;
    std::vector<std::pair<uint64_t, std::string_view>> ranked;
    for (const auto& [site, bytes] : sites) ranked.emplace_back(bytes, site);
    const auto shown = ranked.begin() + static_cast<ptrdiff_t>(std::min(most, ranked.size()));
    std::partial_sort(ranked.begin(), shown, ranked.end(), std::greater());
    for (auto site = ranked.begin(); site != shown; ++site) {
      out.add(site->first, {{"service", service}, {"site", site->second}});
    }
    for (auto site = shown; site != ranked.end(); ++site) rest += site->first;
    if (rest != 0) out.add(rest, {{"service", service}, {"site", kOtherSites}});
  }
}

void write_all_sites(const ServiceSet& services, const StackFigureSet* stacks,
                     const Selection& selection, size_t most, MetricsWriter& out) {
  if (stacks == nullptr || most == 0) return;
  out.family("site_live_heap_bytes", "The live heap of a service's largest call sites.");
  write_sites(
      services, *stacks, selection, most, [](const auto& stack) { return stack.live.bytes; }, out);
  out.family("site_resident_bytes",
             "Anonymous memory in RAM, by the call sites that first touched the most of it.");
  write_sites(
      services, *stacks, selection, most, [](const auto& stack) { return stack.resident_bytes; },
      out);
}

void write_daemon_figures(const Scrape& scrape, MetricsWriter& out) {
  const DaemonFigures& own = scrape.own;
  const proto::AgentStatus& agent = own.agent;
  out.family("ignored_processes", "Processes that the config leaves alone; no service has them.")
      .add(scrape.snapshot.ignored_processes);
  out.family("lost_total", "What the agent lost or could not keep.")
      .add(own.engine.lost_events, {{"kind", "events"}})
      .add(own.engine.lost_processes, {{"kind", "processes"}})
      .add(own.engine.lost_perf_records, {{"kind", "side_band_records"}})
      .add(scrape.services.lost_blocks, {{"kind", "blocks"}})
      .add(agent.evictions(), {{"kind", "evictions"}})
      .add(agent.missed_deaths(), {{"kind", "deaths"}})
      .add(own.dump_errors, {{"kind", "dumps"}});
  out.family("dumps_written_total", "Dumps written.").add(own.dumps_written);
  out.family("dumps_skipped_total", "Events that got no dump because of the rate limit.")
      .add(own.dumps_skipped);

  out.family("agent_cpu_seconds_total", "CPU time of the daemon and its workers.")
      .add(in_seconds(agent.cpu_ns()));
  out.family("agent_memory_bytes", "Proportional set size of the daemon and its workers.")
      .add(agent.memory_bytes());
  out.family("agent_model_bytes", "The part of the daemon's memory that memory_cap bounds.")
      .add(agent.model_bytes());
  out.family("agent_bpf_bytes", "The kernel's memory for the daemon's maps and rings.")
      .add(agent.bpf_bytes());
  out.family("agent_probe_overhead_ratio",
             "What probes cost all processes, as a share of one core.")
      .add(agent.probe_overhead());
  out.family("agent_probe_hit_seconds", "The measured cost of one hit of a probe; 0 until then.")
      .add(in_seconds(agent.probe_hit_ns()));
  out.family("agent_sheds_total", "Times that a process's probes were detached for their cost.")
      .add(agent.sheds());
  out.family("agent_events_total", "Events processed.").add(own.engine.events);
  out.family("agent_readings_total", "Snapshots taken for scrapes. Simultaneous scrapes share one.")
      .add(own.snapshots);
}

void write_heading(const Scrape& scrape, bool restricted, MetricsWriter& out) {
  out.family("build_info", "Always 1.")
      .add(1, {{"version", ALLOCTRACE_VERSION}, {"mapping_hook", scrape.own.agent.mapping_hook()}});
  out.family("restricted", "1 if this shows only the processes of the user who asked.")
      .add(restricted ? 1 : 0);
}

}  // namespace

std::string write_metrics(const Scrape& scrape, const StackFigureSet* stacks) {
  MetricsWriter out;
  write_heading(scrape, false, out);
  write_service_gauges(scrape.services, out);
  write_containers(scrape.services, scrape.snapshot, out);
  write_service_counters(scrape.services, out);
  write_all_sites(scrape.services, stacks, {}, scrape.settings.sites_per_service, out);
  write_daemon_figures(scrape, out);
  return out.take();
}

std::string write_restricted_metrics(const Scrape& scrape, const StackFigureSet* stacks,
                                     const Selection& selection) {
  MetricsSnapshot own;
  for (const ProcessMetrics& process : scrape.snapshot.processes) {
    if (selection.has(process)) own.processes.emplace_back(process).limits.cgroup.reset();
  }
  const ServiceSet services =
      ServiceTable().update(own, scrape.settings.max_services, scrape.taken_ns);
  MetricsWriter out;
  write_heading(scrape, true, out);
  write_service_gauges(services, out);
  write_containers(services, own, out);
  write_all_sites(services, stacks, selection, scrape.settings.sites_per_service, out);
  return out.take();
}

}  // namespace alloctrace::daemon
