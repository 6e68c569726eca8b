#include "sources/ebpf/tracefs.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <set>
#include <sstream>
#include <thread>

#include "base/clock.h"
#include "base/files.h"

namespace alloctrace::ebpf {
namespace {

constexpr size_t kMaxEventListBytes = size_t{64} << 20;

Result<UniqueFd> open_mount() {
  UniqueFd root(open("/sys/kernel/tracing", O_PATH | O_DIRECTORY | O_CLOEXEC));
  struct statfs info {};
  if (root && fstatfs(root.get(), &info) == 0 && info.f_type == TRACEFS_MAGIC &&
      faccessat(root.get(), "uprobe_events", W_OK, AT_EACCESS) == 0) {
    return root;
  }
  const UniqueFd context(fsopen("tracefs", FSOPEN_CLOEXEC));
  if (!context || fsconfig(context.get(), FSCONFIG_CMD_CREATE, nullptr, nullptr, 0) != 0) {
    return fail_errno("cannot mount tracefs");
  }
  root.reset(fsmount(context.get(), FSMOUNT_CLOEXEC, 0));
  if (!root) return fail_errno("cannot mount tracefs");
  return root;
}

struct Owner {
  unsigned long pid_namespace = 0;
  int pid = 0;
  unsigned long started_s = 0;  // on the monotonic clock
};

Owner this_owner() {
  struct stat pid_namespace {};
  stat("/proc/self/ns/pid", &pid_namespace);
  return {pid_namespace.st_ino, getpid(), monotonic_ns() / 1'000'000'000};
}

// An event in use cannot be removed, so this only has to spare one that is about to be.
bool may_be_setting_up(const Owner& owner, const Owner& self) {
  if (owner.pid_namespace != self.pid_namespace) return self.started_s < owner.started_s + 3600;
  return kill(owner.pid, 0) == 0 || errno != ESRCH;
}

}  // namespace

Result<std::unique_ptr<Tracefs>> Tracefs::open() {
  auto root = open_mount();
  if (!root) return fail(root.error());
  auto tracefs = std::make_unique<Tracefs>();
  // Without O_APPEND a shell would truncate it, which removes everybody's events.
  tracefs->commands_.reset(openat(root->get(), "uprobe_events", O_WRONLY | O_APPEND | O_CLOEXEC));
  if (!tracefs->commands_) return fail_errno("cannot open uprobe_events in tracefs");
  tracefs->root_ = std::move(*root);
  const Owner self = this_owner();
  tracefs->group_ =
      fmt::format("alloctrace_{}_{}_{}", self.pid_namespace, self.pid, self.started_s);
  tracefs->last_number_ = monotonic_ns() % 1'000'000'000 << 16;  // apart from a sibling's
  tracefs->remove_abandoned_events();
  return tracefs;
}

Status Tracefs::command(const std::string& line) const {
  if (write(commands_.get(), line.data(), line.size()) < 0) {
    return fail_errno("the kernel refused a probe");
  }
  return {};
}

void Tracefs::remove_abandoned_events() const {
  const UniqueFd list(openat(root_.get(), "uprobe_events", O_RDONLY | O_CLOEXEC));
  std::istringstream lines(read_all(list.get(), kMaxEventListBytes, "uprobe_events").value_or(""));
  const Owner self = this_owner();
  std::set<std::string> abandoned;
  for (std::string line; std::getline(lines, line);) {
    Owner owner;
    if (std::sscanf(line.c_str(), "%*c:alloctrace_%lu_%d_%lu/", &owner.pid_namespace, &owner.pid,
                    &owner.started_s) == 3 &&
        !may_be_setting_up(owner, self)) {
      abandoned.insert(line.substr(2, line.find(' ') - 2));
    }
  }
  for (const std::string& name : abandoned) static_cast<void>(command("-:" + name + "\n"));
}

Result<Tracefs::Event> Tracefs::define(int file_fd, std::span<const Place> places, bool on_return) {
  Event event{++last_number_, 0};
  const std::string name = fmt::format("{}/e{}", group_, event.number);
  Status defined;
  for (size_t i = 0; i < places.size() && defined; ++i) {
    defined = command(fmt::format("{}:{} {}:{:#x}({:#x})\n", on_return ? 'r' : 'p', name,
                                  path_of_fd(file_fd), places[i].offset.value,
                                  places[i].semaphore.value));
  }
  const auto id = defined.and_then(
      [&] { return read_file(fmt::format("{}/events/{}/id", path_of_fd(root_.get()), name), 64); });
  if (!id) {
    remove(event);
    return fail(id.error());
  }
  event.trace_id = std::strtoull(id->c_str(), nullptr, 10);
  return event;
}

// The kernel refuses while any perf event on it is open. An event that stayed would keep its file
// system in use.
void Tracefs::remove(const Event& event) const {
  constexpr int kMostTries = 20;
  const std::string line = fmt::format("-:{}/e{}\n", group_, event.number);
  for (int tries = 1; !command(line) && event.trace_id != 0 && tries < kMostTries; ++tries)
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
}

}  // namespace alloctrace::ebpf
