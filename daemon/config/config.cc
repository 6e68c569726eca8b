#include "daemon/config/config.h"

#include <absl/strings/str_join.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <set>

#include "base/files.h"
#include "base/text.h"
#include "daemon/config/config_file.h"
#include "daemon/config/config_values.h"

namespace alloctrace::daemon {
namespace {

using namespace std::chrono_literals;

constexpr size_t kMaxRules = 1000;
constexpr size_t kMaxProblemsShown = 20;
constexpr uint64_t kMebibyte = uint64_t{1} << 20;
constexpr uint64_t kTebibyte = uint64_t{1} << 40;

void read_daemon(ConfigSection& section, Config& config) {
  section.read("socket", config.socket_path, parse_absolute_path);
  section.read("state_dir", config.state_dir, parse_absolute_path);
  section.read("scope_cgroup", config.scope.cgroup, parse_text);
}

void read_log(ConfigSection& section, Config& config) {
  section.read("level", config.log_level, parse_log_level);
}

void read_access(ConfigSection& section, Config& config) {
  section.read("group", config.access_group, parse_group);
}

void read_listen(ConfigSection& section, Config& config) {
  ListenSettings& listen = config.listen;
  section.read("address", listen.address, parse_listen_address);
  section.read("token_file", listen.token_file, parse_absolute_path);
  section.read("no_auth", listen.no_auth, parse_switch);
  section.read("tls_cert", listen.tls_cert_file, parse_absolute_path);
  section.read("tls_key", listen.tls_key_file, parse_absolute_path);
  section.read_list("hosts", listen.hosts, parse_host_pattern);
}

void read_metrics(ConfigSection& section, Config& config) {
  section.read("max_services", config.metrics.max_services, number_between(0, 10'000));
  section.read("sites_per_service", config.metrics.sites_per_service, number_between(0, 100));
}

// What a rule may set differently from the policy as a whole.
template <class PolicyOrRule>
void read_effects(ConfigSection& section, PolicyOrRule& place) {
  section.read("treatment", place.treatment, parse_treatment);
  section.read("attach", place.attach, parse_attach);
  section.read("budget", place.budget, parse_share);
  section.read("sample_bytes", place.sample_bytes, bytes_between(1, engine::kMaxSampleBytes));
}

void read_agent(ConfigSection& section, Config& config) {
  constexpr std::chrono::days kLongest{30};
  Policy& policy = config.policy;
  read_effects(section, policy);
  section.read("host_budget", policy.host_budget, parse_share);
  section.read("probe_after", policy.probe_after, duration_between(0ms, kLongest));
  section.read("retry_after", policy.retry_after, duration_between(100ms, kLongest));
  section.read("memory_cap", policy.memory_cap_bytes, bytes_between(kMebibyte, kTebibyte));
  section.read("max_stacks", policy.max_stacks, number_between(10, 10'000'000));
  section.read("growth_window", policy.growth_window, duration_between(1s, kLongest));
  section.read("growth_bytes", policy.growth_bytes, bytes_between(4096, kTebibyte));
}

void read_rule(ConfigSection& section, Config& config) {
  Rule& rule = config.policy.rules.emplace_back();
  section.read("executable", rule.executable, parse_text);
  section.read("unit", rule.unit, parse_text);
  section.read("cgroup", rule.cgroup, parse_cgroup_pattern);
  section.read("container", rule.container, parse_text);
  section.read("image", rule.image, parse_text);
  section.read("pod", rule.pod, parse_text);
  section.read("namespace", rule.pod_namespace, parse_text);
  section.read("user", rule.user, parse_user);
  if (rule.executable) rule.linked_executable = program_behind_link(*rule.executable);
  read_effects(section, rule);
  if (!section.is_valid()) return;
  if (!rule.executable && !rule.unit && !rule.cgroup && !rule.container && !rule.image &&
      !rule.pod && !rule.pod_namespace && !rule.user) {
    section.add_problem(
        "a rule needs one of executable, unit, cgroup, container, image, pod, namespace and user");
  } else if (!rule.treatment && !rule.attach && !rule.budget && !rule.sample_bytes) {
    section.add_problem("a rule needs one of treatment, attach, budget and sample_bytes");
  }
}

// "off", "false" and the like stand for zero.
template <class T>
ValueParser<T> or_off(ValueParser<T> parse) {
  return [parse = std::move(parse)](const std::string& text) -> Result<T> {
    if (parse_switch(text) == false) return T{};
    return parse(text);
  };
}

Result<double> parse_part_of_whole(const std::string& text) {
  auto share = parse_share(text);
  if (!share || *share <= 1) return share;
  return fail(ErrorKind::kInvalid, "'{}' is more than 100%", printable(text));
}

void read_dumps(ConfigSection& section, Config& config) {
  const auto duration = or_off(duration_between(0ms, std::chrono::days(3650)));
  const auto bytes = or_off(bytes_between(0, uint64_t{1} << 50));
  const auto share = or_off<double>(parse_part_of_whole);
  DumpSettings& dumps = config.dumps;

  section.read("enabled", dumps.enabled, parse_switch);
  section.read("command_lines", dumps.command_lines, parse_switch);
  section.read("on_oom_kill", dumps.on_oom_kill, parse_switch);
  section.read("on_sigkill", dumps.on_sigkill, parse_switch);
  section.read("on_sigabrt", dumps.on_sigabrt, parse_switch);
  section.read("on_sigsegv", dumps.on_sigsegv, parse_switch);
  section.read("on_sigbus", dumps.on_sigbus, parse_switch);
  section.read("exit_after_refusal", dumps.exit_after_refusal, duration);
  section.read("near_process_limit", dumps.near_process_limit, share);
  section.read("near_cgroup_limit", dumps.near_cgroup_limit, share);
  section.read("pressure", dumps.pressure, share);
  section.read("pressure_for", dumps.pressure_for, duration_between(100ms, 1h));
  section.read("size", dumps.size, bytes);
  section.read("growth", dumps.growth, bytes);
  section.read("growth_within", dumps.growth_within,
               duration_between(100ms, std::chrono::days(30)));
  section.read("check_interval", dumps.check_interval, duration_between(10ms, 1h));
  section.read("burst", dumps.burst, number_between(1, 10'000));
  section.read("rate_interval", dumps.rate_interval, or_off(duration_between(0ms, 24h)));
  section.read("keep_size", dumps.keep_size, bytes);
  section.read("keep_for", dumps.keep_for, duration);
  section.read("checkpoint_interval", dumps.checkpoint_interval, duration);
}

void read_engine(ConfigSection& section, Config& config) {
  engine::EngineOptions& engine = config.engine;
  section.read("buffer_bytes", engine.buffer_bytes,
               bytes_between(engine::kMinBufferBytes, engine::kMaxBufferBytes));
  section.read("mapping_source", engine.mapping_source, engine::parse_mapping_source);
  section.read("return_probes", engine.return_probes, parse_switch);
}

void read_pool(ConfigSection& section, Config& config) {
  const auto argument = number_between(1, 6);
  engine::Pool& pool = config.engine.pools.emplace_back();
  section.read("alloc", pool.alloc_function, parse_text);
  section.read("size", pool.size_argument, argument);
  section.read("count", pool.count_argument, argument);
  section.read("free", pool.free_function, parse_text);
  section.read("pointer", pool.pointer_argument, argument);
  if (!section.is_valid()) return;
  if (pool.alloc_function.empty()) {
    section.add_problem("a pool needs alloc, the name of the function that allocates");
  } else if (pool.alloc_function == pool.free_function) {
    section.add_problem("alloc and free name the same function");
  }
}

void read_names(ConfigSection& section, Config& config) {
  symbolizer::DebugSearch& search = config.engine.debug_search;
  section.read_list("debug_dirs", search.debug_dirs, parse_absolute_path);
  section.read_list("debuginfod", search.debuginfod_urls, parse_url);
  section.read("debuginfod_deadline", search.debuginfod_deadline, duration_between(100ms, 5min));
  section.read("debuginfod_cache_bytes", search.debuginfod_cache_bytes,
               bytes_between(kMebibyte, kTebibyte));
}

enum class TakesEffect { kOnReload, kAtStart };

struct SectionKind {
  const char* name;
  void (*read)(ConfigSection&, Config&);  // asks for every key, whatever the section holds
  TakesEffect effect;
  size_t most = 1;
};

constexpr std::array kSections{
    SectionKind{"daemon", read_daemon, TakesEffect::kAtStart},
    SectionKind{"log", read_log, TakesEffect::kOnReload},
    SectionKind{"access", read_access, TakesEffect::kOnReload},
    SectionKind{"agent", read_agent, TakesEffect::kOnReload},
    SectionKind{"rule", read_rule, TakesEffect::kOnReload, kMaxRules},
    SectionKind{"dumps", read_dumps, TakesEffect::kOnReload},
    SectionKind{"metrics", read_metrics, TakesEffect::kOnReload},
    SectionKind{"listen", read_listen, TakesEffect::kAtStart},
    SectionKind{"engine", read_engine, TakesEffect::kAtStart},
    SectionKind{"pool", read_pool, TakesEffect::kAtStart, engine::kMaxPools},
    SectionKind{"names", read_names, TakesEffect::kAtStart},
};

std::string heading_of(const SectionKind& kind) {
  return kind.most == 1 ? fmt::format("[{}]", kind.name) : fmt::format("[[{}]]", kind.name);
}

std::vector<std::string> keys_of(const SectionKind& kind) {
  ConfigSection empty;
  Config unused;
  kind.read(empty, unused);
  return empty.known_keys;
}

std::string advice_for_key(const std::string& key, const std::vector<std::string>& known) {
  for (const SectionKind& kind : kSections) {
    if (std::ranges::count(keys_of(kind), key) > 0) return "it belongs under " + heading_of(kind);
  }
  if (const std::string meant = nearest_word(key, known); !meant.empty()) {
    return fmt::format("did you mean '{}'?", meant);
  }
  for (const SectionKind& kind : kSections) {
    if (const std::string meant = nearest_word(key, keys_of(kind)); !meant.empty()) {
      return fmt::format("did you mean '{}', under {}?", meant, heading_of(kind));
    }
  }
  return known.empty() ? "every key belongs under a heading such as [agent]"
                       : "the keys here are " + absl::StrJoin(known, ", ");
}

std::string advice_for_section(const std::string& name) {
  std::vector<std::string> headings;
  for (const SectionKind& kind : kSections) {
    headings.push_back(heading_of(kind));
    if (nearest_word(name, {kind.name}).empty()) continue;
    return fmt::format("did you mean {}?", headings.back());
  }
  return "the sections are " + absl::StrJoin(headings, ", ");
}

// `earlier` is how many sections of its name came before it.
void apply_section(ConfigSection& section, size_t earlier, Config& config) {
  if (!section.name.empty()) {
    const auto* kind = std::ranges::find(kSections, section.name, &SectionKind::name);
    if (kind == kSections.end()) {
      return section.add_problem(
          fmt::format("unknown section [{}]; {}", section.name, advice_for_section(section.name)));
    }
    if (earlier == kind->most) {
      section.add_problem(fmt::format("there may be at most {} {}", kind->most, heading_of(*kind)));
    }
    if (earlier >= kind->most) return;
    kind->read(section, config);
    for (const ConfigSection::Entry& entry : section.entries) {
      if (kind->effect == TakesEffect::kOnReload) break;
      config.restart_keys[section.name + "." + entry.key] +=
          fmt::format("{}={}\n", earlier, absl::StrJoin(entry.values, "\n"));
    }
  }
  for (const ConfigSection::Entry& entry : section.entries) {
    if (std::ranges::count(section.known_keys, entry.key) > 0) continue;
    section.problems.push_back(
        {entry.line, fmt::format("unknown key '{}'; {}", entry.key,
                                 advice_for_key(entry.key, section.known_keys))});
  }
}

}  // namespace

Result<Config> parse_config(std::string_view text, const std::string& name) {
  ConfigFile file = split_config(text);
  Config config;
  std::vector<ConfigProblem>& problems = file.problems;
  std::map<std::string, size_t> seen;
  for (ConfigSection& section : file.sections) {
    if (problems.size() > kMaxProblemsShown) break;
    apply_section(section, seen[section.name]++, config);
    problems.insert(problems.end(), section.problems.begin(), section.problems.end());
  }
  if (problems.empty()) return config;

  std::ranges::stable_sort(problems, {}, &ConfigProblem::line);
  std::vector<std::string> lines;
  for (const ConfigProblem& problem : problems) {
    const bool last = lines.size() == kMaxProblemsShown;
    lines.push_back(fmt::format("{}:{}: {}", printable(name), problem.line,
                                last ? "more problems follow" : problem.message));
    if (last) break;
  }
  return fail(Error{ErrorKind::kInvalid, absl::StrJoin(lines, "\n")});
}

Result<Config> load_config(const std::optional<std::string>& path) {
  if (!path && access(kDefaultConfigPath, F_OK) != 0 && errno == ENOENT) return Config();
  const std::string name = path.value_or(kDefaultConfigPath);
  return read_file(name, kMaxConfigBytes).and_then([&](const std::string& text) {
    return parse_config(text, name);
  });
}

std::vector<std::string> keys_needing_restart(const Config& running, const Config& wanted) {
  std::vector<std::pair<std::string, std::string>> differing;
  std::ranges::set_symmetric_difference(running.restart_keys, wanted.restart_keys,
                                        std::back_inserter(differing));
  std::set<std::string> keys;
  for (const auto& [key, value] : differing) keys.insert(key);
  return {keys.begin(), keys.end()};
}

}  // namespace alloctrace::daemon
