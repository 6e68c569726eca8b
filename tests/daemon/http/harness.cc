#include "tests/daemon/http/harness.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <google/protobuf/util/json_util.h>
#include <gtest/gtest.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <csignal>
#include <filesystem>
#include <sstream>

#include "daemon/agent/agent.h"
#include "engine/probes/probe_cost_calibrator.h"
#include "proto/recording_file.h"
#include "symbolizer/worker.h"

namespace alloctrace::testing {

std::vector<std::string> as_user(uid_t user, const std::vector<std::string>& more_flags) {
  return std::vector<std::string>{"/usr/bin/setpriv", fmt::format("--reuid={}", user),
                                  fmt::format("--regid={}", user)} +
         more_flags;
}

// To open /proc/PID/mem takes the right to attach with ptrace, Yama's consent included.
bool kernel_lets_ptrace(uid_t user, pid_t pid) {
  return run(as_user(user) +
             std::vector<std::string>{"/bin/sh", "-c", fmt::format("exec 3</proc/{}/mem", pid)})
             .status == 0;
}

std::string public_copy(const std::string& program, const ScratchDir& folder) {
  namespace fs = std::filesystem;
  const fs::path copy = folder.path(fs::path(program).filename().string());
  fs::permissions(folder.path(), fs::perms(0755));
  fs::copy_file(program, copy, fs::copy_options::skip_existing);
  fs::permissions(copy, fs::perms(0755));
  return copy;
}

Reply fetch(const std::string& url, const std::vector<std::string>& flags,
            const std::vector<std::string>& wrapper) {
  const std::vector<std::string> curl{
      "/usr/bin/curl", "--disable", "--silent", "--include", "--globoff", "--max-time", "60",
      "--noproxy",     "*",         "--header", "Expect:",   url};
  const std::string out = run(wrapper + curl + flags).out;
  const size_t gap = out.find("\r\n\r\n");
  if (gap == std::string::npos) return {};
  return {std::stoi(out.substr(out.find(' '), 4)), out.substr(0, gap + 2), out.substr(gap + 4)};
}

bool was_closed(const UniqueFd& connection) {
  pollfd request{.fd = connection.get(), .events = POLLRDHUP};
  return poll(&request, 1, 0) == 1;
}

HeapTotals totals_of(const proto::Recording& recording) {
  HeapTotals totals;
  for (const proto::Process& process : recording.processes()) {
    for (const proto::Usage& usage : process.usage()) {
      totals.allocations += usage.allocated().count();
      totals.live_bytes += usage.live().bytes();
    }
  }
  return totals;
}

HeapTotals totals_of(const proto::Capture& capture) {
  return {capture.progress().allocations(), capture.progress().live_bytes()};
}

Target::Target(const std::vector<std::string>& wrapper)
    : child_(wrapper + std::vector{public_copy(ON_DEMAND_PROGRAM, folder_)}) {
  EXPECT_TRUE(child_.await("ready"));
  const std::string out = child_.out();
  malloc_address_ = std::stoull(out.substr(out.find("0x")), nullptr, 16);
  original_malloc_ = start_of_malloc();
}

HeapTotals Target::allocate(size_t kept, size_t churned, size_t bytes) {
  child_.send(fmt::format("{} {} {}\n", kept, churned, bytes));
  const std::string label = fmt::format("step {}:", ++steps_);
  EXPECT_TRUE(child_.await(label));
  const std::string out = child_.out();
  HeapTotals totals;
  std::istringstream(out.substr(out.find(label) + label.size())) >> totals.allocations >>
      totals.live_bytes;
  return totals;
}

void Target::order(const std::string& line) {
  child_.send(line + "\n");
  if (line.starts_with("exec")) return;
  EXPECT_TRUE(child_.await(fmt::format("step {}:", ++steps_)));
}

Target::Code Target::start_of_malloc() const {
  const UniqueFd memory(open(fmt::format("/proc/{}/mem", pid()).c_str(), O_RDONLY | O_CLOEXEC));
  Code code{};
  EXPECT_EQ(pread(memory.get(), code.data(), code.size(), static_cast<off_t>(malloc_address_)),
            code.size());
  return code;
}

Patch Target::patch_in_malloc() const {
  constexpr uint8_t kBreakpoint = 0xcc;
  const Code code = start_of_malloc();
  if (code[0] == kBreakpoint) return Patch::kBreakpoint;
  return code == original_malloc_ ? Patch::kNone : Patch::kJump;
}

bool Target::is_unpatched_soon() const {
  return eventually([this] { return patch_in_malloc() == Patch::kNone; });
}

Daemon::Daemon(pid_t scope, const std::string& config, std::vector<std::string> wrapper)
    : scope_(scope), wrapper_(std::move(wrapper)) {
  std::filesystem::permissions(folder_.path(), std::filesystem::perms(0755));
  folder_.write("config.toml", config);
  launch();
}

Daemon::~Daemon() {
  if (child_->running()) child_->signal(SIGTERM);
  const Outcome outcome = child_->finish();
  EXPECT_TRUE(outcome.status == 0 || outcome.status == 128 + SIGKILL) << outcome.status;
  if (::testing::Test::HasFailure()) fmt::print(stderr, "The daemon's log:\n{}", outcome.err);
}

std::vector<std::string> Daemon::command() const {
  return {kDaemonProgram,
          "--scope-pid",
          std::to_string(scope_),
          "--socket",
          socket(),
          "--state-dir",
          folder_.path("state"),
          "--config",
          folder_.path("config.toml")};
}

void Daemon::launch() {
  child_ = std::make_unique<Child>(wrapper_ + command());
  EXPECT_TRUE(child_->await("is listening on")) << child_->err();
}

std::string Daemon::reload(const std::string& config) {
  folder_.write("config.toml", config);
  const size_t before = child_->err().size();
  child_->signal(SIGHUP);
  EXPECT_TRUE(
      eventually([&] { return child_->err().find("reloaded", before) != std::string::npos; }));
  return child_->err().substr(before);
}

Outcome Daemon::cli(const std::vector<std::string>& arguments,
                    const std::vector<std::string>& wrapper) const {
  const std::string program = wrapper.empty() ? kCliProgram : public_copy(kCliProgram, folder_);
  return run(wrapper + std::vector{program} + arguments, "", {"ALLOCTRACE_SOCKET=" + socket()});
}

Reply Daemon::curl(const std::string& route, const std::vector<std::string>& flags,
                   const std::vector<std::string>& wrapper) const {
  return fetch("http://localhost" + route,
               std::vector<std::string>{"--unix-socket", socket()} + flags, wrapper);
}

Reply Daemon::post(const std::string& route, const std::string& body,
                   std::vector<std::string> flags) const {
  flags.insert(flags.end(), {"--data-binary", "@" + folder_.write("body", body)});
  return curl(route, flags);
}

UniqueFd Daemon::connect(uid_t user) const {
  sockaddr_un address{.sun_family = AF_UNIX};
  socket().copy(address.sun_path, sizeof address.sun_path - 1);
  UniqueFd fd(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  EXPECT_EQ(seteuid(user), 0);
  EXPECT_EQ(::connect(fd.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address), 0);
  EXPECT_EQ(seteuid(0), 0);
  return fd;
}

proto::DaemonStatus Daemon::status() const {
  return from_json<proto::DaemonStatus>(curl("/v1/status"));
}

std::map<pid_t, proto::WatchedProcess> Daemon::processes(
    const std::vector<std::string>& wrapper) const {
  const auto list = from_json<proto::ProcessList>(curl("/v1/processes", {}, wrapper));
  std::map<pid_t, proto::WatchedProcess> by_pid;
  for (const auto& process : list.processes()) by_pid[static_cast<pid_t>(process.pid())] = process;
  return by_pid;
}

proto::WatchedProcess Daemon::await_watched(pid_t pid, proto::WatchedProcess::Source source) const {
  proto::WatchedProcess found;
  EXPECT_TRUE(eventually([&] {
    found = processes()[pid];
    return (found.pid() != 0 && found.source() == source) || ::testing::Test::HasFailure();
  })) << found.ShortDebugString();
  return found;
}

std::string Daemon::start(pid_t pid, const std::string& more) const {
  return from_json<proto::Capture>(post("/v1/captures", start_body(pid, more))).id();
}

proto::Capture Daemon::get(const std::string& id) const {
  return from_json<proto::Capture>(curl("/v1/captures/" + id));
}

proto::Capture Daemon::stop(const std::string& id) const {
  return from_json<proto::Capture>(curl("/v1/captures/" + id + "/stop", {"--request", "POST"}));
}

proto::Capture Daemon::await_finish(const std::string& id) const {
  // By way of the list, which renews no lease.
  proto::Capture found;
  EXPECT_TRUE(eventually([&] {
    const auto list = from_json<proto::CaptureList>(curl("/v1/captures"));
    for (const proto::Capture& capture : list.captures()) {
      if (capture.id() == id) found = capture;
    }
    return found.state() == proto::Capture::STATE_FINISHED || ::testing::Test::HasFailure();
  }));
  return found;
}

proto::Recording Daemon::recording(const std::string& id) const {
  const Reply reply = curl("/v1/captures/" + id + "/recording");
  auto recording = proto::decode_recording(reply.body, id);
  EXPECT_TRUE(recording) << reply.body;
  return recording.value_or(proto::Recording());
}

std::string start_body(pid_t pid, const std::string& more) {
  return fmt::format(R"({{"pid": {}{}{}}})", pid, more.empty() ? "" : ", ", more);
}

void parse_json(const std::string& json, google::protobuf::Message& message) {
  EXPECT_TRUE(google::protobuf::util::JsonStringToMessage(json, &message).ok())
      << "not a " << message.GetTypeName() << ": " << json;
}

std::string error_of(const Reply& reply) {
  const auto error = from_json<proto::ApiError>(reply);
  return fmt::format("{} {}: {}", reply.status, error.kind(), error.message());
}

}  // namespace alloctrace::testing

int main(int argc, char** argv) {
  alloctrace::symbolizer::serve_if_worker(argc, argv);
  alloctrace::engine::serve_if_calibrator(argc, argv);
  testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
}
