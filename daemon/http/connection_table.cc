#include "daemon/http/connection_table.h"

#include <spdlog/spdlog.h>
#include <sys/socket.h>

#include <tuple>

#include "base/clock.h"

namespace alloctrace::daemon {

bool ConnectionTable::add(int fd, Client client) {
  const std::lock_guard lock(mutex_);
  connections_.erase(fd);
  if (!make_room(client)) return false;
  connections_.emplace(fd, Connection{std::move(client), Phase::kReceiving, monotonic_ns()});
  return true;
}

bool ConnectionTable::make_room(const Client& newcomer) {
  std::map<uid_t, size_t> open_by_user;
  size_t open = 0;
  size_t held = 0;
  size_t held_by_user = 0;
  for (const auto& [fd, connection] : connections_) {
    if (connection.client.kind != newcomer.kind) continue;
    ++held;
    held_by_user += connection.client.id == newcomer.id ? 1 : 0;
    if (connection.phase == Phase::kClosing) continue;
    ++open;
    ++open_by_user[connection.client.id];
  }
  // One that is closing still has its thread, so a flood must not be able to pile them up.
  const size_t share = newcomer.kind == Client::Kind::kPrivileged ? kMaxPerClass
                       : newcomer.kind == Client::Kind::kUser     ? kMaxPerUser
                                                                  : kMaxPerHost;
  if (held >= 2 * kMaxPerClass || held_by_user >= 2 * share) return false;
  const bool past_share = open_by_user[newcomer.id] >= share;
  if (!past_share && open < kMaxPerClass) return true;

  const auto worth = [&](const Connection& connection) {
    return std::tuple(kMaxHeld - open_by_user[connection.client.id], connection.phase,
                      connection.since_ns);
  };
  auto victim = connections_.end();
  for (auto it = connections_.begin(); it != connections_.end(); ++it) {
    const Connection& other = it->second;
    if (other.client.kind != newcomer.kind || other.phase >= Phase::kBeingServed) continue;
    if (past_share && other.client.id != newcomer.id) continue;
    if (victim == connections_.end() || worth(other) < worth(victim->second)) victim = it;
  }
  if (victim == connections_.end()) return false;
  shutdown(victim->first, SHUT_RDWR);
  victim->second.phase = Phase::kClosing;
  spdlog::debug("too many connections: closed the slowest");
  return true;
}

std::optional<Client> ConnectionTable::client(int fd) {
  const std::lock_guard lock(mutex_);
  const auto found = connections_.find(fd);
  return found != connections_.end() ? std::optional(found->second.client) : std::nullopt;
}

void ConnectionTable::enter(int fd, Phase phase) {
  const std::lock_guard lock(mutex_);
  const auto found = connections_.find(fd);
  if (found == connections_.end() || found->second.phase == Phase::kClosing) return;
  found->second.phase = phase;
  found->second.since_ns = monotonic_ns();
}

bool ConnectionTable::any_is_answered() {
  const std::lock_guard lock(mutex_);
  return std::ranges::any_of(connections_, [](const auto& entry) {
    return entry.second.phase == Phase::kBeingServed || entry.second.phase == Phase::kSending;
  });
}

void ConnectionTable::remove(int fd) {
  const std::lock_guard lock(mutex_);
  connections_.erase(fd);
}

}  // namespace alloctrace::daemon
