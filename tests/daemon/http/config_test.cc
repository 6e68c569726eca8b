#include "daemon/config/config.h"

#include <fmt/core.h>
#include <gmock/gmock.h>

#include <filesystem>
#include <random>
#include <regex>

#include "base/container.h"
#include "base/files.h"
#include "daemon/agent/rules.h"
#include "tests/daemon/http/harness.h"
#include "tests/support/requirements.h"

namespace alloctrace::testing {
namespace {

using namespace std::chrono_literals;
using daemon::Attach;
using daemon::Config;
using daemon::Treatment;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;

Config config_of(const std::string& text) {
  const auto config = daemon::parse_config(text, "c.toml");
  EXPECT_TRUE(config) << config.error().message;
  return config.value_or(Config());
}

std::string complaint_about(const std::string& text) {
  const auto config = daemon::parse_config(text, "c.toml");
  return config ? "none" : config.error().message;
}

std::string shipped_config() {
  return read_file(ALLOCTRACE_SOURCE_DIR "/systemd/config.toml", 1 << 20).value();
}

auto plain_settings(const Config& config) {
  const daemon::Policy& policy = config.policy;
  const symbolizer::DebugSearch& search = config.engine.debug_search;
  return std::tuple(
      config.socket_path, config.state_dir, config.log_level, policy.treatment, policy.attach,
      policy.budget, policy.host_budget, policy.sample_bytes, policy.probe_after,
      policy.retry_after, policy.memory_cap_bytes, policy.max_stacks, policy.growth_window,
      policy.growth_bytes, config.engine.buffer_bytes, config.engine.mapping_source,
      config.engine.return_probes, search.debuginfod_deadline, search.debuginfod_cache_bytes);
}

TEST(ConfigFile, AsShippedShowsTheDefaultsAndExamplesThatWork) {
  const std::string shipped = shipped_config();
  EXPECT_EQ(plain_settings(config_of(shipped)), plain_settings(Config()));
  const Config defaults = config_of(std::regex_replace(shipped, std::regex("\n#([a-z])"), "\n$1"));
  EXPECT_TRUE(defaults.restart_keys.contains("engine.buffer_bytes"));
  EXPECT_EQ(plain_settings(defaults), plain_settings(Config()));
  const Config examples = config_of(std::regex_replace(shipped, std::regex("\n#   "), "\n"));
  EXPECT_EQ(examples.policy.rules.size(), 2);
  EXPECT_EQ(examples.engine.pools.size(), 1);
}

TEST(ConfigFile, SetsEveryField) {
  const Config config = config_of(R"(
    daemon = {socket = "/s", state_dir = "/d", scope_cgroup = "/a.slice"}
    log.level = "debug"
    access.group = "root"
    engine = {buffer_bytes = 1048576, mapping_source = "libc", return_probes = true}
    pool = [{alloc = "get", size = 2, count = 3, free = "put", pointer = 4}]
    [agent]
    treatment = "pages"
    attach = "rising"
    budget = "0.5%"
    host_budget = "200%"
    sample_bytes = "1K"
    probe_after = 0
    retry_after = "2m"
    memory_cap = "1G"
    max_stacks = 500
    growth_window = 1.5
    growth_bytes = "2M"
    [names]
    debug_dirs = ["/one", "/two"]
    debuginfod = "http://localhost:8002"
    debuginfod_deadline = "3s"
    debuginfod_cache_bytes = "5M"
    [[rule]]
    executable = "e*"
    unit = "u"
    cgroup = "/c"
    container = "k"
    image = "i"
    pod = "p"
    namespace = "n"
    user = "root"
    treatment = "ignore"
    [[rule]]
    user = 1000
    budget = "5%"
    attach = "always"
    sample_bytes = 64)");
  EXPECT_EQ(plain_settings(config), decltype(plain_settings(config))(
                                        "/s", "/d", "debug", Treatment::kPages, Attach::kRising,
                                        0.005, 2.0, 1024, 0ms, 2min, 1 << 30, 500, 1500ms, 2 << 20,
                                        1 << 20, engine::MappingSource::kLibc, true, 3s, 5 << 20));
  EXPECT_EQ(config.scope.cgroup, "/a.slice");
  EXPECT_EQ(config.access_group, 0);
  EXPECT_THAT(config.engine.debug_search.debug_dirs, ElementsAre("/one", "/two"));
  EXPECT_THAT(config.engine.debug_search.debuginfod_urls, ElementsAre("http://localhost:8002"));
  using ::testing::FieldsAre;
  constexpr auto kNo = std::nullopt;
  EXPECT_THAT(config.engine.pools, ElementsAre(FieldsAre("get", 2, 3, "put", 4)));
  EXPECT_THAT(config.policy.rules, ElementsAre(FieldsAre("e*", "u", "/c", "k", "i", "p", "n", 0U,
                                                         Treatment::kIgnore, kNo, kNo, kNo, kNo),
                                               FieldsAre(kNo, kNo, kNo, kNo, kNo, kNo, kNo, 1000U,
                                                         kNo, 0.05, 64U, Attach::kAlways, kNo)));
}

TEST(ConfigFile, HasRulesThatApplyAsPeopleMeanThem) {
  const ScratchDir folder;
  const std::string program = std::filesystem::canonical(folder.write("server-2.1", ""));
  std::filesystem::create_symlink(program, folder.path("server"));
  proto::Process process;
  process.set_executable(program);
  process.set_unit("php8.2-fpm.service");
  process.set_cgroup("/system.slice/a.service");
  process.set_container("0123456789ab");
  const auto applies = [&](const std::string& key, const std::string& value) {
    const Config config =
        config_of(fmt::format("[[rule]]\ntreatment = 'ignore'\n{} = '{}'", key, value));
    return daemon::decide(config.policy, process).treatment == Treatment::kIgnore;
  };
  EXPECT_TRUE(applies("executable", folder.path("server")));
  EXPECT_FALSE(applies("executable", "sh"));
  process.set_executable(std::filesystem::canonical("/bin/sh"));
  EXPECT_TRUE(applies("executable", "sh"));
  EXPECT_FALSE(applies("executable", folder.path("server")));

  EXPECT_TRUE(applies("unit", "php8.2-fpm"));
  EXPECT_FALSE(applies("unit", "php8"));
  for (const char* cgroup : {"/sys/fs/cgroup/system.slice/*", "system.slice/a.service/", "*"})
    EXPECT_TRUE(applies("cgroup", cgroup)) << cgroup;
  EXPECT_FALSE(applies("cgroup", "/sys/fs/cgroup/"));
  EXPECT_TRUE(applies("container", "0123456789ab" + std::string(52, 'c')));
  EXPECT_FALSE(applies("container", std::string(64, 'c')));
  EXPECT_FALSE(applies("image", "*"));

  set_container(
      {"cache", std::string(64, 'c'), "docker.io/library/redis:7", "web-0", "shop", "web-0"},
      process);
  for (const auto& [key, value] : {std::pair("container", "cache"),
                                   {"container", "cccccccccccc"},
                                   {"image", "redis"},
                                   {"pod", "web-*"},
                                   {"namespace", "shop"}}) {
    EXPECT_TRUE(applies(key, value)) << key;
    EXPECT_FALSE(applies(key, "other")) << key;
  }
}

TEST(ConfigFile, AttachesNeverUnlessTheAgentOrTheFirstRuleThatAppliesSaysSo) {
  const std::string rules =
      "[[rule]]\nunit = 'db'\nattach = ' Always '\n"
      "[[rule]]\nunit = 'vault'\nattach = 'never'\n"
      "[[rule]]\nunit = 'web'\nbudget = '2%'\n"
      "[[rule]]\nunit = 'w*'\nattach = 'always'\n";
  const auto decisions = [&](const std::string& agent) {
    std::vector<Attach> all;
    for (const std::string unit : {"db", "vault", "web", "other"}) {
      proto::Process process;
      process.set_unit(unit + ".service");
      all.push_back(daemon::decide(config_of(agent + rules).policy, process).attach);
    }
    return all;
  };
  using enum Attach;
  EXPECT_THAT(decisions(""), ElementsAre(kAlways, kNever, kNever, kNever));
  EXPECT_THAT(decisions("[agent]\nattach = 'RISING'\n"),
              ElementsAre(kAlways, kNever, kRising, kRising));
}

TEST(ConfigFile, IsReadAsPeopleTypeIt) {
  EXPECT_EQ(plain_settings(
                config_of("\xef\xbb\xbf[Agent]\r\nHost-Budget = ' 2 % '\r\n\tTREATMENT='Pages'\r\n"
                          "memory_cap = '64 mib' # less\r\n[ENGINE]\r\nreturn_probes = 'Off'")),
            plain_settings(config_of("[agent]\nhost_budget = '2%'\ntreatment = 'pages'\n"
                                     "memory_cap = '64M'\n[engine]\nreturn_probes = false\n")));
}

TEST(ConfigFile, ThatIsWrongGetsItsLineAndAdvice) {
  std::string many_pools;
  for (int i = 0; i < 17; ++i) many_pools += "[[pool]]\nalloc = 'a'\n";
  const std::vector<std::pair<std::string, std::string>> cases{
      {"[agent]\n\nbugdet = '1%'", "c.toml:3: unknown key 'bugdet'; did you mean 'budget'?"},
      {"[agent]\r\nzzz = 1\r\n",
       ":2: unknown key 'zzz'; the keys here are treatment, attach, budget"},
      {"[agent]\nattach = true",
       ":2: attach: 'true' is not a time to attach; choose never, rising"},
      {"budget = '1%'", ":1: unknown key 'budget'; it belongs under [agent]"},
      {"[log]\nbuffer = 1", "did you mean 'buffer_bytes', under [engine]?"},
      {"\n[[rules]]\nunit = 'a'", ":2: unknown section [rules]; did you mean [[rule]]?"},
      {"[agent]\nbudget = 1", R"(:2: budget: '1' is not a percentage; write it like "1%")"},
      {"[agent]\nbudget = 1% # low\r\n", R"(put the value in quotes: "1%")"},
      {"[agent]\nbudget = 'nan%'", "must be above 0%"},
      {"[agent]\nbudget = ['1%']", "not a list"},
      {"[agent]\nbudget = '1%'\nBudget = '2%'", ":3: budget is set on line 2 already"},
      {"[agent]\n[Agent]", ":2: there may be at most 1 [agent]"},
      {"[agent.growth]\nwindow = 1", "sections do not nest"},
      {"[agent]\nmemory_cap = 256", "'256' is not between 1.0 MiB and"},
      {"[agent]\nmax_stacks = -1\nretry_after = 'x'",
       "10000000\nc.toml:3: retry_after: 'x' is not a duration"},
      {"[access]\ngroup = 'no such'", "there is no group named 'no such'"},
      {"[[rule]]\ntreatment = 'ignore'", ":1: a rule needs one of executable"},
      {"[[rule]]\nunit = 'a'", "a rule needs one of treatment"},
      {"[[pool]]\nsize = 2", "a pool needs alloc"},
      {many_pools, ":33: there may be at most 16 [[pool]]"},
      {"[daemon]\nstate_dir = 'here'", "must begin with /"},
      {"[log]\n\"\\u001b[2J\" = 1", R"(unknown key '\x1b[2j')"},
      {std::string("\xff\xfe[\0a\0", 6), "UTF-16"},
      {"a" + std::string(5000, '.'), ":1: a line is limited to 4096 bytes"},
      {"a = " + std::string(4000, '['), "this is not TOML"},
  };
  for (const auto& [text, advice] : cases) EXPECT_THAT(complaint_about(text), HasSubstr(advice));
}

TEST(ConfigFile, ThatIsDamagedIsReadOrRefusedWithALine) {
  const std::string whole =
      std::regex_replace(shipped_config(), std::regex("\n#(   |(?=[a-z]))"), "\n");
  constexpr std::string_view kLetters = "[]{}=.,'\"\\\n\r#-+_:0e \xff";
  std::mt19937 random(4);
  int refused = 0;
  for (int round = 0; round < 500; ++round) {
    std::string text = whole;
    for (int i = 0; i < 3; ++i) text[random() % text.size()] = kLetters[random() % kLetters.size()];
    const std::string complaint = complaint_about(text);
    refused += complaint.starts_with("c.toml:") ? 1 : 0;
    EXPECT_TRUE(complaint == "none" || complaint.starts_with("c.toml:")) << complaint;
  }
  EXPECT_GT(refused, 100);
}

TEST(ConfigFile, IsCheckedOnRequestAndBeforeStarting) {
  const ScratchDir folder;
  const auto check = [](const std::string& path) {
    return run({kDaemonProgram, "--check-config", "--config", path});
  };
  EXPECT_EQ(check(ALLOCTRACE_SOURCE_DIR "/systemd/config.toml").status, 0);
  EXPECT_THAT(check(folder.path("absent")).err, HasSubstr("absent"));
  EXPECT_EQ(check("/dev/zero").status, 2);
  const std::string bad = folder.write("bad.toml", "[log]\nlevle = 'info'\n");
  EXPECT_EQ(check(bad).err, bad + ":2: unknown key 'levle'; did you mean 'level'?\n");
  EXPECT_EQ(run({kDaemonProgram, "--config", bad, "--scope-pid", std::to_string(getpid()),
                 "--socket", folder.path("api.sock")})
                .status,
            2);
}

TEST(ConfigFile, YieldsToFlagsAndIsReloadedUnlessItIsBad) {
  REQUIRE_ROOT();
  using proto::WatchedProcess;
  const ScratchDir elsewhere;
  const std::string fixed = fmt::format("[daemon]\nsocket = '{}'\nscope_cgroup = '/no/such'\n",
                                        elsewhere.path("api.sock"));
  Target target;
  Daemon daemon(target.pid(), kPagesOnly + fixed + "[engine]\nreturn_probes = false\n");
  EXPECT_FALSE(std::filesystem::exists(elsewhere.path("api.sock")));
  EXPECT_FALSE(daemon.status().return_probes());
  daemon.await_watched(target.pid(), WatchedProcess::SOURCE_PAGES);

  const std::string probing = fixed +
                              "[agent]\nprobe_after = 0\ntreatment = 'pages'\n"
                              "[[rule]]\nexecutable = 'on_*'\ntreatment = 'auto'\n";
  EXPECT_THAT(daemon.reload(probing + "[engine]\nbuffer_bytes = '1M'\n"),
              AllOf(HasSubstr("need a restart: engine.buffer_bytes, engine.return_probes\n"),
                    HasSubstr("reloaded the config")));
  daemon.await_watched(target.pid(), WatchedProcess::SOURCE_PROBES);

  EXPECT_THAT(
      daemon.reload(kPagesOnly + "bugdet = '1%'\n"),
      AllOf(HasSubstr("config.toml:3: unknown key"), HasSubstr("the old one stays in force")));
  EXPECT_EQ(daemon.processes()[target.pid()].source(), WatchedProcess::SOURCE_PROBES);

  EXPECT_THAT(daemon.reload(kPagesOnly + fixed + "[engine]\nreturn_probes = false\n"),
              Not(HasSubstr("restart")));
  EXPECT_TRUE(target.is_unpatched_soon());
}

}  // namespace
}  // namespace alloctrace::testing
