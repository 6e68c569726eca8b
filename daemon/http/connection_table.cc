#include "daemon/http/connection_table.h"

#include <spdlog/spdlog.h>
#include <sys/socket.h>

#include <tuple>

#include "base/clock.h"

namespace alloctrace::daemon {

bool ConnectionTable::add(int fd, std::optional<Peer> peer, bool privileged, uint32_t origin) {
  const uid_t user = privileged ? 0 : peer ? peer->user : origin;
  Connection newcomer{std::move(peer), privileged, user, Phase::kReceiving, monotonic_ns()};
  const std::lock_guard lock(mutex_);
  connections_.erase(fd);
  if (!make_room(newcomer)) return false;
  connections_.emplace(fd, std::move(newcomer));
  return true;
}

bool ConnectionTable::make_room(const Connection& newcomer) {
  std::map<uid_t, size_t> open_by_user;
  size_t open = 0;
  size_t held = 0;
  size_t held_by_user = 0;
  for (const auto& [fd, connection] : connections_) {
    if (connection.privileged != newcomer.privileged) continue;
    ++held;
    held_by_user += connection.user == newcomer.user ? 1 : 0;
    if (connection.phase == Phase::kClosing) continue;
    ++open;
    ++open_by_user[connection.user];
  }
  // One that is closing still has its thread, so a flood must not be able to pile them up.
  const size_t share = newcomer.privileged ? kMaxPerClass
                       : newcomer.peer     ? kMaxPerUser
                                           : kMaxPerOrigin;
  if (held >= 2 * kMaxPerClass || held_by_user >= 2 * share) return false;
  const bool past_share = open_by_user[newcomer.user] >= share;
  if (!past_share && open < kMaxPerClass) return true;

  const auto worth = [&](const Connection& connection) {
    return std::tuple(kMaxHeld - open_by_user[connection.user], connection.phase,
                      connection.since_ns);
  };
  auto victim = connections_.end();
  for (auto it = connections_.begin(); it != connections_.end(); ++it) {
    const Connection& other = it->second;
    if (other.privileged != newcomer.privileged || other.phase >= Phase::kBeingServed) continue;
    if (past_share && other.user != newcomer.user) continue;
    if (victim == connections_.end() || worth(other) < worth(victim->second)) victim = it;
  }
  if (victim == connections_.end()) return false;
  shutdown(victim->first, SHUT_RDWR);
  victim->second.phase = Phase::kClosing;
  spdlog::debug("too many connections: closed the slowest");
  return true;
}

std::optional<Peer> ConnectionTable::peer(int fd) {
  const std::lock_guard lock(mutex_);
  const auto found = connections_.find(fd);
  return found != connections_.end() ? found->second.peer : std::nullopt;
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
