#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <mutex>
#include <optional>

#include "daemon/http/http.h"

namespace alloctrace::daemon {

// Decides which connections are kept. Room for a new one is made by closing the one that has kept
// the daemon waiting longest: a plain limit would let idle clients lock everyone out, and an idle
// timeout does not catch one that sends a byte now and then. Privileged and ordinary clients never
// take each other's room, and the ordinary user with the most connections gives way first.
// Any thread may call it.
class ConnectionTable {
 public:
  enum class Phase { kReceiving, kSending, kBeingServed, kClosing };  // in the order of eviction

  static constexpr size_t kMaxPerClass = 128;
  static constexpr size_t kMaxPerUser = 16;             // of an ordinary user
  static constexpr size_t kMaxPerHost = 64;             // of one machine on the network
  static constexpr size_t kMaxHeld = 4 * kMaxPerClass;  // with those that are closing

  bool add(int fd, Client client);  // false if there is no room for it
  std::optional<Client> client(int fd);
  void enter(int fd, Phase phase);
  bool any_is_answered();  // is being served, or being sent its response
  void remove(int fd);     // before `fd` is closed

 private:
  struct Connection {
    Client client;
    Phase phase = Phase::kReceiving;
    uint64_t since_ns = 0;
  };

  bool make_room(const Client& newcomer);

  std::mutex mutex_;
  std::map<int, Connection> connections_;
};

}  // namespace alloctrace::daemon
