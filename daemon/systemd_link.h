// What systemd and the daemon tell each other. Without systemd, all of it does nothing.
#pragma once

#include <chrono>
#include <optional>
#include <string>

#include "base/result.h"
#include "base/unique_fd.h"

namespace alloctrace::daemon {

struct InheritedSocket {
  UniqueFd listener;
  std::string path;
};

// The socket of alloctrace.socket, if that started the daemon. Call it before any thread is
// started.
Result<std::optional<InheritedSocket>> take_inherited_socket();

// `state` is as sd_notify(3) lists them, such as "READY=1".
void notify_systemd(const char* state);

// How often "WATCHDOG=1" should be sent; absent when nobody is watching.
std::optional<std::chrono::microseconds> watchdog_period();

}  // namespace alloctrace::daemon
