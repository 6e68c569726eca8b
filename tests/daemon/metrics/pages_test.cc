// The front page, and where its links lead.
#include <csignal>
#include <deque>

#include "proto/dumps.pb.h"
#include "tests/daemon/metrics/scraped.h"

namespace alloctrace::testing {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;

const Words kAsBrowser{"--header", "Accept: text/html,application/xhtml+xml,*/*;q=0.8"};

// Returns the ID of the dump.
std::string await_dump_of(const Daemon& daemon, pid_t pid) {
  std::string id;
  EXPECT_TRUE(eventually([&] {
    const auto list = from_json<proto::DumpList>(daemon.curl("/v1/dumps"));
    for (const proto::Dump& dump : list.dumps()) {
      if (dump.pid() == static_cast<uint32_t>(pid)) id = dump.id();
    }
    return !id.empty();
  }));
  return id;
}

std::string kill_for_dump(const Daemon& daemon, Service& service) {
  daemon.await_watched(service.pid());
  service.child().signal(SIGKILL);
  return await_dump_of(daemon, service.pid());
}

TEST(Pages, WorkInChromium) {
  REQUIRE_ROOT();
  std::deque<Service> workers;
  for (int i = 1; i <= 12; ++i) workers.emplace_back(fmt::format("svc-worker-{:02}", i));
  workers[6].order("keep 300 100000");
  Service leaker("svc-leaker");
  Service first("svc-crasher");
  Service second("svc-crasher");
  Service third("svc-crasher");
  const Service survivor("svc-crasher");
  const Service hostile("svc-<img src=x onerror=alert(1)>" + std::string(80, 'w'));
  Daemon daemon(getpid(), kListening +
                              "[agent]\ntreatment = 'ignore'\ngrowth_window = '2s'\n"
                              "growth_bytes = '1M'\n[dumps]\nburst = 1\n"
                              "[[rule]]\nexecutable = 'svc-*'\ntreatment = 'pages'\n");
  leaker.order("arena 100000000");
  leaker.order("leak");
  kill_for_dump(daemon, first);
  const std::string replaced = kill_for_dump(daemon, second);
  kill_for_dump(daemon, third);
  ASSERT_TRUE(eventually([&] { return daemon.curl("/dumps/" + replaced).status == 404; }));

  const ScratchDir profile;
  const std::string script = ALLOCTRACE_SOURCE_DIR "/tests/daemon/metrics/pages_test.mjs";
  const Outcome outcome = run({"/usr/bin/env", "node", script, profile.path(), url_of(daemon) + "/",
                               std::to_string(workers[0].pid()), std::to_string(second.pid()),
                               replaced, std::to_string(third.pid())});
  EXPECT_EQ(outcome.status, 0) << outcome.out << outcome.err;
}

TEST(Pages, TellAScriptWhereAnEndedProcessWentAndNameAMistake) {
  REQUIRE_ROOT();
  Daemon daemon;
  Service dead("shop");
  const Service alive("shop");
  const std::string id = kill_for_dump(daemon, dead);
  const std::string link = fmt::format("/report?pid={}&view=mapped", dead.pid());
  EXPECT_EQ(daemon.curl(link).status, 404);
  EXPECT_THAT(daemon.curl(link).body, HasSubstr("/dumps/" + id));

  // A new daemon has only the dumps to go by.
  daemon.child().signal(SIGTERM);
  daemon.child().finish();
  daemon.launch();
  EXPECT_THAT(daemon.curl(link, kAsBrowser).head,
              HasSubstr(fmt::format("Location: dumps/{}?view=mapped", id)));
  EXPECT_EQ(daemon.curl(link + "&service=another", kAsBrowser).status, 404);
  EXPECT_THAT(daemon.curl("/dumps/20200101-000000.000-shop-1").body,
              AllOf(HasSubstr("/dumps/" + id), HasSubstr("/report?service=shop")));

  for (const char* route : {"/?SORT=Heap&order=ASC&page=99&q=", "/?utm_source=chat",
                            "/report?service=shop&View=Mapped&unit=count&lines&focus=main",
                            "/dumps/latest?view=resident&group_by=module&ignore=x"}) {
    EXPECT_EQ(daemon.curl(route).status, 200) << route;
  }
  for (const auto& [route, cause] :
       std::map<std::string, std::string>{{"/?sort=size", "resident, heap"},
                                          {"/?page=0", "page: "},
                                          {"/?q=" + std::string(201, 'a'), "200 bytes"},
                                          {"/report?view=big", "growth"},
                                          {"/report?focus=(", "focus"},
                                          {"/dumps/latest?format=json", "no such parameter"}}) {
    const Reply reply = daemon.curl(route, kAsBrowser);
    EXPECT_EQ(reply.status, 400) << route;
    EXPECT_THAT(reply.body, AllOf(HasSubstr(cause), HasSubstr("All services"))) << route;
  }
}

TEST(Pages, ShowADeathWithoutADumpOnlyToThoseWhoMaySeeIt) {
  REQUIRE_ROOT();
  constexpr uid_t kUser = 60'341;
  Daemon daemon(getpid(), kPagesOnly + "[dumps]\nenabled = false\n");
  Service service("departed", as_user(kUser));
  daemon.await_watched(service.pid());
  const bool owner_sees = kernel_lets_ptrace(kUser, service.pid());
  service.child().signal(SIGKILL);
  const std::string death = fmt::format("departed (PID {}) was killed by SIGKILL", service.pid());
  for (const std::string& route :
       Words{"/?table=dumps", fmt::format("/report?pid={}", service.pid())}) {
    const auto tells = [&](const Words& user) {
      return daemon.curl(route, {}, user).body.find(death) != std::string::npos;
    };
    EXPECT_TRUE(eventually([&] { return tells({}); })) << route;
    EXPECT_EQ(tells(as_user(kUser)), owner_sees) << route;
    EXPECT_FALSE(tells(as_user(kUser + 1))) << route;
  }
}

TEST(Pages, GiveTheSameVerdictOverTheNetworkButNoAddresses) {
  REQUIRE_ROOT();
  Daemon daemon(getpid(), kPagesOnly + kListening);
  Service service("greedy", {"/usr/bin/prlimit", "--core=0"});
  daemon.await_watched(service.pid());
  // 100 TiB are free, but the program lies in the middle of them.
  service.child().send(fmt::format("arena {}\n", uint64_t{100} << 40));
  const std::string dump = "/dumps/" + await_dump_of(daemon, service.pid());
  const auto verdict = HasSubstr("No free gap was large enough");
  const auto map = ::testing::AnyOf(HasSubstr("0x7f"), HasSubstr("Address space at the end"));
  EXPECT_THAT(daemon.curl(dump).body, AllOf(verdict, map));
  EXPECT_THAT(fetch(url_of(daemon) + dump).body, AllOf(verdict, Not(map)));
}

}  // namespace
}  // namespace alloctrace::testing
