#include "daemon/config/dump_config.h"

#include "base/text.h"
#include "daemon/config/config_values.h"

namespace alloctrace::daemon {
namespace {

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

}  // namespace

void read_dumps(ConfigSection& section, Config& config) {
  using namespace std::chrono_literals;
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

}  // namespace alloctrace::daemon
