#include "tests/server/harness.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <google/protobuf/util/json_util.h>
#include <gtest/gtest.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <csignal>
#include <sstream>

#include "proto/recording_file.h"
#include "symbolizer/worker.h"

namespace alloctrace::testing {

Ledger ledger_of(const proto::Recording& recording) {
  Ledger ledger;
  for (const proto::Process& process : recording.processes()) {
    for (const proto::Usage& usage : process.usage()) {
      ledger.allocations += usage.allocated().count();
      ledger.live_bytes += usage.live().bytes();
    }
  }
  return ledger;
}

Ledger ledger_of(const proto::Capture& capture) {
  return {capture.progress().allocations(), capture.progress().live_bytes()};
}

Target::Target() : child_({ON_DEMAND_PROGRAM}) {
  EXPECT_TRUE(child_.await("ready"));
  const std::string out = child_.out();
  malloc_address_ = std::stoull(out.substr(out.find("0x")), nullptr, 16);
}

Ledger Target::allocate(size_t kept, size_t churned, size_t bytes) {
  child_.send(fmt::format("{} {} {}\n", kept, churned, bytes));
  const std::string label = fmt::format("step {}:", ++steps_);
  EXPECT_TRUE(child_.await(label));
  const std::string out = child_.out();
  Ledger ledger;
  std::istringstream(out.substr(out.find(label) + label.size())) >> ledger.allocations >>
      ledger.live_bytes;
  return ledger;
}

bool Target::is_probed() const {
  constexpr uint8_t kBreakpoint = 0xcc;
  const UniqueFd memory(open(fmt::format("/proc/{}/mem", pid()).c_str(), O_RDONLY | O_CLOEXEC));
  uint8_t first = 0;
  EXPECT_EQ(pread(memory.get(), &first, 1, static_cast<off_t>(malloc_address_)), 1);
  return first == kBreakpoint;
}

bool Target::loses_its_probes() const {
  return eventually([this] { return !is_probed(); });
}

Daemon::Daemon(pid_t scope) : scope_(scope) { launch(); }

Daemon::~Daemon() {
  if (child_->running()) child_->signal(SIGTERM);
  const Outcome outcome = child_->finish();
  EXPECT_TRUE(outcome.status == 0 || outcome.status == 128 + SIGKILL) << outcome.status;
  if (::testing::Test::HasFailure()) fmt::print(stderr, "The daemon's log:\n{}", outcome.err);
}

std::vector<std::string> Daemon::command() const {
  return {kDaemonProgram, "--scope-pid",         std::to_string(scope_), "--socket", socket(),
          "--state-dir",  folder_.path("state"), "--buffer-bytes",       "16M"};
}

void Daemon::launch() {
  child_ = std::make_unique<Child>(command());
  EXPECT_TRUE(child_->await("is listening on")) << child_->err();
}

Reply Daemon::curl(const std::string& route, const std::vector<std::string>& flags,
                   const std::vector<std::string>& wrapper) const {
  std::vector<std::string> words = wrapper;
  words.insert(words.end(), {"/usr/bin/curl", "--disable", "--silent", "--include", "--max-time",
                             "60", "--noproxy", "*", "--header", "Expect:", "--unix-socket",
                             socket(), "http://localhost" + route});
  words.insert(words.end(), flags.begin(), flags.end());
  const std::string out = run(words).out;
  const size_t gap = out.find("\r\n\r\n");
  if (gap == std::string::npos) return {};
  return {std::stoi(out.substr(out.find(' '), 4)), out.substr(0, gap + 2), out.substr(gap + 4)};
}

Reply Daemon::post(const std::string& route, const std::string& body,
                   std::vector<std::string> flags) const {
  flags.insert(flags.end(), {"--data-binary", "@" + folder_.write("body", body)});
  return curl(route, flags);
}

UniqueFd Daemon::connect() const {
  sockaddr_un address{.sun_family = AF_UNIX};
  socket().copy(address.sun_path, sizeof address.sun_path - 1);
  UniqueFd fd(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  EXPECT_EQ(::connect(fd.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address), 0);
  return fd;
}

proto::DaemonStatus Daemon::status() const {
  return from_json<proto::DaemonStatus>(curl("/v1/status"));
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

std::string refusal(const Reply& reply) {
  const auto error = from_json<proto::ApiError>(reply);
  return fmt::format("{} {}: {}", reply.status, error.kind(), error.message());
}

bool eventually(const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(30);
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    usleep(20'000);
  }
  return true;
}

}  // namespace alloctrace::testing

int main(int argc, char** argv) {
  alloctrace::symbolizer::serve_if_worker(argc, argv);
  testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
}
