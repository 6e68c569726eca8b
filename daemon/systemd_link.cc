#include "daemon/systemd_link.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <systemd/sd-daemon.h>

#include <cstring>

namespace alloctrace::daemon {

Result<std::optional<InheritedSocket>> take_inherited_socket() {
  const int count = sd_listen_fds(/*unset_environment=*/1);
  if (count < 0) return fail(system_error(-count, "cannot take the socket from systemd"));
  if (count == 0) return std::nullopt;
  if (count > 1 || sd_is_socket_unix(SD_LISTEN_FDS_START, SOCK_STREAM, 1, nullptr, 0) <= 0) {
    return fail(ErrorKind::kInvalid,
                "systemd must pass exactly one listening Unix stream socket; give the socket unit "
                "one ListenStream= with a path, and no Accept=yes");
  }
  UniqueFd listener(SD_LISTEN_FDS_START);
  sockaddr_un address{};
  socklen_t size = sizeof address;
  if (getsockname(listener.get(), reinterpret_cast<sockaddr*>(&address), &size) != 0 ||
      fcntl(listener.get(), F_SETFL, O_NONBLOCK) != 0) {
    return fail_errno("cannot use the socket from systemd");
  }
  return InheritedSocket{std::move(listener),
                         {address.sun_path, strnlen(address.sun_path, sizeof address.sun_path)}};
}

void notify_systemd(const char* state) { sd_notify(/*unset_environment=*/0, state); }

std::optional<std::chrono::microseconds> watchdog_period() {
  uint64_t limit_us = 0;
  if (sd_watchdog_enabled(/*unset_environment=*/0, &limit_us) <= 0) return {};
  return std::chrono::microseconds(limit_us / 3);
}

}  // namespace alloctrace::daemon
