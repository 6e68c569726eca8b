// The daemon's life, its scope, and what it does with bad requests and bad clients.
#include <fmt/core.h>
#include <gmock/gmock.h>
#include <linux/sched.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>

#include <csignal>
#include <filesystem>
#include <future>
#include <thread>

#include "base/files.h"
#include "daemon/access/scope_boundary.h"
#include "daemon/access/work_limiter.h"
#include "daemon/http/start_request.h"
#include "proto/dumps.pb.h"
#include "tests/daemon/http/harness.h"
#include "tests/support/requirements.h"

namespace alloctrace::testing {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::StartsWith;

Outcome run_daemon_on(const std::string& socket, const std::vector<std::string>& flags = {}) {
  std::vector<std::string> command{kDaemonProgram,           "--socket", socket,     "--scope-pid",
                                   std::to_string(getpid()), "--config", "/dev/null"};
  command.insert(command.end(), flags.begin(), flags.end());
  return run(command);
}

TEST(Daemon, TellsItsStatusInEveryForm) {
  REQUIRE_ROOT();
  Daemon daemon;
  EXPECT_EQ(fs::status(daemon.socket()).permissions(), fs::perms(0666));

  EXPECT_THAT(daemon.curl("/v1/status").body, HasSubstr(R"("running_captures": 0)"));
  EXPECT_EQ(daemon.status().pid(), daemon.child().pid());
  EXPECT_EQ(daemon.curl("/v1/status", {"--head"}).status, 200);
  proto::DaemonStatus status;
  ASSERT_TRUE(status.ParseFromString(
      daemon.curl("/v1/status", {"-H", "Accept: application/x-protobuf"}).body));
  EXPECT_EQ(status.scope_pid(), getpid());
  EXPECT_GT(status.agent().watched_processes(), 0);

  const Outcome text = run({kCliProgram, "status"}, "", {"ALLOCTRACE_SOCKET=" + daemon.socket()});
  EXPECT_EQ(text.status, 0) << text.err;
  EXPECT_THAT(text.out, HasSubstr(fmt::format("process {} and its descendants", getpid())));
  EXPECT_THAT(text.out, AllOf(HasSubstr("mapping calls through " + status.agent().mapping_hook()),
                              HasSubstr("Lost "), HasSubstr("Own memory")));
  const std::string nowhere = daemon.folder().path("nowhere");
  const Outcome json = run({kCliProgram, "status", "--socket", daemon.socket(), "--format", "json"},
                           "", {"ALLOCTRACE_SOCKET=" + nowhere});
  parse_json(json.out, status);
  EXPECT_EQ(status.pid(), daemon.child().pid());
  const Outcome absent = run({kCliProgram, "status", "--socket", nowhere});
  EXPECT_NE(absent.status, 0);
  EXPECT_THAT(absent.err, HasSubstr("no daemon is listening on " + nowhere));
}

TEST(Daemon, LeavesNoProbeHoweverItEndsAndStartsAgain) {
  REQUIRE_ROOT();
  Target target;
  Daemon daemon;
  const Outcome rival = run(daemon.command());
  EXPECT_EQ(rival.status, 1);
  EXPECT_THAT(rival.err, HasSubstr("already listening"));

  const std::string forgotten = daemon.start(target.pid(), kAskForProbes);
  daemon.child().signal(SIGKILL);
  daemon.child().finish();
  EXPECT_TRUE(target.is_unpatched_soon());
  EXPECT_TRUE(fs::is_socket(daemon.socket()));
  EXPECT_THAT(run({kCliProgram, "status", "--socket", daemon.socket()}).err,
              HasSubstr("no daemon is listening"));

  daemon.launch();
  const std::string id = daemon.start(target.pid());
  EXPECT_EQ(daemon.curl("/v1/captures/" + forgotten).status, 404);
  const HeapTotals truth = target.allocate(9, 8, 70);
  EXPECT_EQ(totals_of(daemon.recording(id)), truth);

  const UniqueFd idle = daemon.connect();
  daemon.child().signal(SIGINT);
  EXPECT_EQ(daemon.child().finish().status, 0);
  EXPECT_EQ(target.patch_in_malloc(), Patch::kNone);
  EXPECT_FALSE(fs::exists(daemon.socket()));
}

// The kernel takes a killed daemon's probes out before it closes its sockets.
TEST(Daemon, StartsStraightAfterItsPredecessorIsKilled) {
  REQUIRE_ROOT();
  Target target;
  Daemon daemon(target.pid(), kPagesOnly + "[listen]\naddress = '127.0.0.1:0'\n");
  const std::string log = daemon.child().err();
  const size_t start = log.find("127.0.0.1:");
  const std::string address = log.substr(start, log.find('/', start) - start);
  const auto command = daemon.command() + std::vector<std::string>{"--listen", address};
  daemon.start(target.pid());

  daemon.child().signal(SIGKILL);
  Child second(command);
  ASSERT_TRUE(second.await("is listening on")) << second.err();
  EXPECT_EQ(daemon.status().pid(), second.pid());

  // A stopped daemon holds its sockets for as long as the test needs.
  ASSERT_TRUE(second.pause());
  Child third(command);
  ASSERT_TRUE(eventually([&] {
    const std::string call = read_file(fmt::format("/proc/{}/syscall", third.pid()), 4096).value();
    return call.starts_with(fmt::format("{} ", SYS_poll)) || !third.running();
  }));
  second.signal(SIGKILL);
  ASSERT_TRUE(third.await("is listening on")) << third.err();
  EXPECT_THAT(third.err(), ::testing::Not(HasSubstr("another daemon")));

  Child fourth({kDaemonProgram, "--scope-pid", std::to_string(target.pid()), "--config",
                "/dev/null", "--socket", daemon.folder().path("other.sock"), "--state-dir",
                daemon.folder().path("other"), "--listen", address});
  ASSERT_TRUE(fourth.await("is in use")) << fourth.err();
  third.signal(SIGKILL);
  ASSERT_TRUE(fourth.await("is listening on")) << fourth.err();
  EXPECT_EQ(fetch("http://" + address + "/metrics").status, 200);
}

TEST(Daemon, ListsNoDumpsOnceTheirFolderIsRemoved) {
  REQUIRE_ROOT();
  Target target;
  Daemon daemon(target.pid());
  const std::string state = daemon.folder().path("state");
  const auto count = [&](const std::vector<std::string>& flags) {
    const Outcome listed =
        daemon.cli(std::vector<std::string>{"dumps", "--format", "json"} + flags);
    EXPECT_EQ(listed.status, 0) << listed.err;
    return from_json<proto::DumpList>({.body = listed.out}).dumps_size();
  };
  daemon.await_watched(target.pid());
  fs::remove_all(state + "/dumps");
  EXPECT_EQ(count({}), 0);
  EXPECT_EQ(count({"--state-dir", state}), 0);
  fs::remove_all(state);
  EXPECT_EQ(count({}), 0);
  EXPECT_THAT(error_of(daemon.curl("/v1/dumps/latest")),
              StartsWith("404 not_found: there is no dump"));
  EXPECT_EQ(daemon.cli({"dumps", "--state-dir", state + "-mistyped"}).status, 1);

  target.child().signal(SIGKILL);
  EXPECT_TRUE(eventually([&] { return count({}) == 1; }));
}

TEST(Daemon, RefusesToStartOnBadFlags) {
  const ScratchDir folder;
  const std::string file = folder.write("notes", "precious");
  const Outcome on_file = run_daemon_on(file);
  EXPECT_EQ(on_file.status, 1);
  EXPECT_THAT(on_file.err, HasSubstr("is not a socket"));
  EXPECT_EQ(read_file(file, 100).value_or(""), "precious");
  EXPECT_THAT(run_daemon_on(folder.path(std::string(120, 'x'))).err, HasSubstr("too long"));

  const std::string socket = folder.path("api.sock");
  for (const auto& [flag, value] : {std::pair{"--buffer-bytes", "1K"},
                                    {"--buffer-bytes", "lots"},
                                    {"--mapping-source", "guess"},
                                    {"--pool", "size=1"},
                                    {"--debug-dir", file.c_str()},
                                    {"--scope-cgroup", "/both/scopes"},
                                    {"--log-level", "loud"}}) {
    const Outcome outcome = run_daemon_on(socket, {flag, value});
    EXPECT_EQ(outcome.status, 2) << flag;
    EXPECT_THAT(outcome.err, HasSubstr(flag));
  }
  EXPECT_THAT(run({kDaemonProgram, "--socket", socket, "--scope-pid", "2147483647", "--config",
                   "/dev/null"})
                  .err,
              HasSubstr("--scope-pid: no such process"));
  EXPECT_EQ(run_daemon_on(socket, {"--version"}).out, "alloctraced " ALLOCTRACE_VERSION "\n");
  EXPECT_FALSE(fs::exists(socket));
}

TEST(Daemon, TakesItsSocketFromSystemdAndReportsToIt) {
  REQUIRE_ROOT();
  const ScratchDir folder;
  sockaddr_un address{.sun_family = AF_UNIX};
  folder.path("notify").copy(address.sun_path, sizeof address.sun_path - 1);
  const UniqueFd notices(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  ASSERT_EQ(bind(notices.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address), 0);
  const auto hears = [&](std::string_view notice) {
    return eventually([&] {
      std::array<char, 256> text{};
      while (recv(notices.get(), text.data(), text.size() - 1, 0) > 0) {
        if (text.data() == notice) return true;
        text = {};
      }
      return false;
    });
  };

  const std::string socket = folder.path("activated.sock");
  Child daemon({"/usr/bin/systemd-socket-activate", "--listen", socket, "--setenv",
                "NOTIFY_SOCKET=" + folder.path("notify"), "--setenv", "WATCHDOG_USEC=600000",
                kDaemonProgram, "--scope-pid", std::to_string(getpid()), "--state-dir",
                folder.path("state"), "--socket", folder.path("unused.sock"), "--config",
                folder.write("config.toml", kPagesOnly)});
  ASSERT_TRUE(daemon.await("Listening on"));
  EXPECT_EQ(run({kCliProgram, "status", "--socket", socket}).status, 0) << daemon.err();
  EXPECT_FALSE(fs::exists(folder.path("unused.sock")));
  EXPECT_TRUE(hears("READY=1") && hears("WATCHDOG=1") && hears("WATCHDOG=1"));
  daemon.signal(SIGHUP);
  EXPECT_TRUE(hears("RELOADING=1") && hears("READY=1"));
  daemon.signal(SIGTERM);
  EXPECT_TRUE(hears("STOPPING=1"));
  EXPECT_EQ(daemon.finish().status, 0);
  EXPECT_TRUE(fs::is_socket(socket));  // it is systemd's
}

TEST(Scope, ReachesTheScopesDescendantsAndNothingElse) {
  REQUIRE_ROOT();
  Child family({"/bin/sh", "-c", R"((sleep 600 & echo "$! born"; wait) & wait)"});
  ASSERT_TRUE(family.await("born"));
  const pid_t grandchild = std::stoi(family.out());
  Target stranger;
  Daemon daemon(family.pid());

  EXPECT_EQ(daemon.post("/v1/captures", start_body(family.pid())).status, 201);
  EXPECT_EQ(daemon.post("/v1/captures", start_body(grandchild)).status, 201);
  for (const pid_t outside : {stranger.pid(), getpid()}) {
    EXPECT_THAT(error_of(daemon.post("/v1/captures", start_body(outside))),
                AllOf(StartsWith("403 denied"), HasSubstr("outside the daemon's scope")));
  }
  EXPECT_EQ(stranger.patch_in_malloc(), Patch::kNone);
  EXPECT_EQ(daemon.curl(fmt::format("/v1/dump?pid={}", stranger.pid())).status, 403);
  EXPECT_THAT(daemon.processes(),
              ::testing::UnorderedElementsAre(::testing::Key(family.pid()), ::testing::_,
                                              ::testing::Key(grandchild)));
}

TEST(Scope, DoesNotPassToTheNextHolderOfItsPid) {
  REQUIRE_ROOT();
  auto first = std::make_unique<Target>();
  pid_t pid = first->pid();
  const auto scope = daemon::ScopeBoundary::open({.pid = pid}).value();
  EXPECT_TRUE(scope.holds(os::PinnedProcess::open(pid).value()));
  first.reset();

  clone_args args{
      .exit_signal = SIGCHLD, .set_tid = reinterpret_cast<uintptr_t>(&pid), .set_tid_size = 1};
  const long successor = syscall(SYS_clone3, &args, sizeof args);
  if (successor == 0) _exit(static_cast<int>(sleep(60)));
  ASSERT_EQ(successor, pid);
  EXPECT_FALSE(scope.holds(os::PinnedProcess::open(pid).value()));
  kill(pid, SIGKILL);
  waitpid(pid, nullptr, 0);
}

TEST(Requests, ThatAreWrongGetAStatusAKindAndACause) {
  REQUIRE_ROOT();
  Target target;
  Daemon daemon;
  const auto start = [&](const std::string& body, const std::vector<std::string>& flags = {}) {
    return error_of(daemon.post("/v1/captures", body, flags));
  };
  EXPECT_THAT(start(start_body(2147483647)), StartsWith("404 not_found: no such process"));
  EXPECT_THAT(start(start_body(daemon.child().pid())), StartsWith("400 invalid"));
  std::thread([&] {
    EXPECT_THAT(start(start_body(gettid())), HasSubstr("is a thread of"));
  }).join();
  EXPECT_THAT(start("pid=1"), StartsWith("400 invalid: the body is not a JSON object"));
  EXPECT_THAT(start("\xff\xff", {"-H", "Content-Type: application/x-protobuf"}),
              StartsWith("400 invalid"));

  const std::string padded = start_body(target.pid()) + std::string(70'000, ' ');
  // The daemon hangs up on seeing the length, and curl drops the answer if it is still sending.
  EXPECT_THAT(start("", {"-H", fmt::format("Content-Length: {}", padded.size())}),
              StartsWith("413 limit"));
  EXPECT_THAT(start(padded, {"-H", "Transfer-Encoding: chunked"}), StartsWith("413 limit"));
  // For that reason this is little enough for the kernel to send in one piece.
  EXPECT_EQ(daemon.curl("/v1/status", {"-H", "Long: " + std::string(34'000, 'x')}).status, 431);

  EXPECT_THAT(error_of(daemon.curl("/v2/%ff")), StartsWith("404 not_found: no such route"));
  EXPECT_THAT(error_of(daemon.curl("/v1/captures/abc/recording")),
              StartsWith("404 not_found: no capture"));
  EXPECT_THAT(error_of(daemon.curl("/v1/captures?pid=1")), StartsWith("400 invalid"));
  const Reply put = daemon.curl("/v1/captures", {"--request", "PUT"});
  EXPECT_THAT(error_of(put), StartsWith("405 invalid"));
  EXPECT_THAT(put.head, HasSubstr("Allow: GET, POST\r\n"));
  EXPECT_EQ(daemon.status().running_captures(), 0);
}

TEST(Requests, AreAnsweredWhileManyClientsAreSlow) {
  REQUIRE_ROOT();
  Target target;
  Daemon daemon;
  constexpr std::array<std::string_view, 3> kBeginnings{
      "", "GET /v1/sta", "POST /v1/captures HTTP/1.1\r\nHost: a\r\nContent-Length: 99\r\n\r\n{"};
  std::vector<UniqueFd> slow_clients;
  for (size_t i = 0; i < 600; ++i) {  // more than the daemon holds
    const std::string_view beginning = kBeginnings.at(i % kBeginnings.size());
    slow_clients.push_back(daemon.connect());
    send(slow_clients.back().get(), beginning.data(), beginning.size(), MSG_NOSIGNAL);
    if (i % 100 == 99) {
      EXPECT_TRUE(eventually([&] { return daemon.curl("/v1/status").status == 200; }));
    }
  }
  const std::string id = daemon.start(target.pid());
  const HeapTotals truth = target.allocate(6, 6, 6);
  EXPECT_EQ(totals_of(daemon.stop(id)), truth);
  EXPECT_TRUE(was_closed(slow_clients.front()));
  EXPECT_LE(std::ranges::count_if(slow_clients, std::not_fn(was_closed)), 128);
}

TEST(StartRequest, IsReadAsPeopleWriteIt) {
  for (const char* body :
       {R"({"pid": 42, "duration": "90s", "sample_bytes": 65536})",
        R"({"pid": "42", "duration": 90, "sampleBytes": "65536", "lease": null})",
        "\xef\xbb\xbf{\r\n\"PID\": 42, \"Duration\": \"1m30s\", \"sample_bytes\": \"64k\"}\r\n"}) {
    const auto request = daemon::start_request_from_json(body);
    ASSERT_TRUE(request) << request.error().message;
    EXPECT_EQ(request->pid, 42);
    EXPECT_EQ(request->duration, 90s);
    EXPECT_EQ(request->sample_bytes, 65536);
    EXPECT_FALSE(request->lease);
  }
}

TEST(StartRequest, IsRefusedWithTheFieldThatIsWrong) {
  const std::vector<std::pair<std::string, const char*>> cases{
      {"", "JSON object"},
      {"[1]", "JSON object"},
      {R"({"pid": 1)", "JSON object"},
      {R"({"pid": )" + std::string(30'000, '[') + std::string(30'000, ']') + "}", "give a number"},
      {"{}", "pid must be"},
      {R"({"pid": 4294967295})", "pid must be"},
      {R"({"pid": 4294967297})", "not a PID"},
      {R"({"pid": -1})", "not a PID"},
      {R"({"pid": 1.5})", "not a PID"},
      {R"({"pid": [1]})", "pid: give a number"},
      {R"({"pid": 1, "duration": "soon"})", "duration: 'soon'"},
      {R"({"pid": 1, "duration": 0})", "duration must be more than zero"},
      {R"({"pid": 1, "lease": "400d"})", "lease must be at most"},
      {R"({"pid": 1, "sample_bytes": "2G"})", "sample_bytes must be at most"},
      {R"({"pid": 1, "durration": 5})", "durration: no such field"},
  };
  for (const auto& [body, cause] : cases) {
    const auto request = daemon::start_request_from_json(body);
    ASSERT_FALSE(request) << body;
    EXPECT_THAT(request.error().message, HasSubstr(cause));
  }
  EXPECT_TRUE(daemon::start_request_from_protobuf("\x08\x01"));
  EXPECT_FALSE(daemon::start_request_from_protobuf("\x08\x01\x78\x01"));  // and a field 15
}

TEST(WorkLimiter, LetsOneWaitAndRefusesTheNext) {
  daemon::WorkLimiter limiter(1, 1);
  const auto enter = [&] { return limiter.run([] { return Status(); }); };
  std::array<std::future<Status>, 2> others;
  const Status worked = limiter.run([&] {
    for (auto& other : others) other = std::async(std::launch::async, enter);
    EXPECT_TRUE(eventually([&] {
      return std::ranges::any_of(
          others, [](auto& other) { return other.wait_for(0s) == std::future_status::ready; });
    }));
    return Status();
  });
  EXPECT_TRUE(worked);
  EXPECT_NE(others[0].get().has_value(), others[1].get().has_value());
}

}  // namespace
}  // namespace alloctrace::testing
