#include "tests/e2e/guest/units.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <chrono>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <stdexcept>
#include <utility>

#include "tests/support/child.h"

namespace alloctrace::testing {
namespace {

constexpr std::chrono::milliseconds kPatience = std::chrono::minutes(2);

UniqueFd make_fifo(const std::string& path) {
  if (mkfifo(path.c_str(), 0600) != 0) throw std::runtime_error("cannot create " + path);
  return UniqueFd(open(path.c_str(), O_RDWR | O_CLOEXEC));
}

}  // namespace

void install_alloctrace() {
  namespace fs = std::filesystem;
  if (std::getenv("ALLOCTRACE_GUEST") == nullptr || !fs::exists("/run/systemd/system")) {
    throw std::runtime_error("these tests take over the machine: run them with scripts/test-guest");
  }
  if (fs::exists("/opt/bin")) return;
  // /usr is the host's, and read-only.
  fs::create_directories("/opt/bin");
  fs::copy(ALLOCTRACE_BIN_DIR, "/opt/bin");
  fs::copy(HOARDER_PROGRAM, "/opt/bin");
  output_of({"mount", "-t", "overlay", "-o", "lowerdir=/opt/bin:/usr/bin", "programs", "/usr/bin"});
  const fs::path source = ALLOCTRACE_SOURCE_DIR "/systemd";
  fs::copy(source / "alloctrace.service", "/etc/systemd/system");
  fs::copy(source / "alloctrace.socket", "/etc/systemd/system");
  fs::create_directories("/etc/alloctrace");
  output_of({"systemctl", "daemon-reload"});
}

std::string output_of(const std::vector<std::string>& command) {
  const Outcome outcome = run(command);
  if (outcome.status == 0) return outcome.out;
  std::string line;
  for (const std::string& word : command) line += word + " ";
  throw std::runtime_error(line + "failed: " + outcome.out + outcome.err);
}

std::string unit_property(const std::string& unit, const std::string& name) {
  const std::string line = output_of({"systemctl", "show", "--value", "--property", name, unit});
  return line.substr(0, line.find('\n'));
}

Hoarder::Hoarder(std::string unit, const std::string& slice,
                 const std::vector<std::string>& command)
    : unit_(std::move(unit)),
      orders_(make_fifo(folder_.path("orders"))),
      replies_(make_fifo(folder_.path("replies"))) {
  output_of(std::vector<std::string>{"systemd-run", "--collect", "--unit", unit_, "--slice", slice,
                                     "--uid", "daemon", "--property",
                                     "StandardInput=file:" + folder_.path("orders"), "--property",
                                     "StandardOutput=file:" + folder_.path("replies")} +
            command);
  tell(HOARD_NOTHING);
  pid_ = std::stoi(unit_property(unit_, "MainPID"));
}

Hoarder::~Hoarder() { run({"systemctl", "stop", unit_}); }

void Hoarder::tell(hoarder_order order) {
  char letter = static_cast<char>(order);
  pollfd reply{.fd = replies_.get(), .events = POLLIN};
  if (write(orders_.get(), &letter, 1) != 1 ||
      poll(&reply, 1, static_cast<int>(kPatience.count())) != 1 ||
      read(replies_.get(), &letter, 1) != 1 || letter != order) {
    throw std::runtime_error(unit_ + " did not obey '" + static_cast<char>(order) + "'");
  }
}

uint64_t Hoarder::status_bytes(const std::string& name) const {
  std::ifstream status("/proc/" + std::to_string(pid_) + "/status");
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with(name + ":")) return std::stoull(line.substr(name.size() + 1)) * 1024;
  }
  throw std::runtime_error(unit_ + " has no " + name);
}

}  // namespace alloctrace::testing
