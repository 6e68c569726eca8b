#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/result.h"
#include "base/unique_fd.h"
#include "proto/dumps.pb.h"

namespace alloctrace::api {

struct StoredDump {
  std::string id;
  std::string path;
  uint64_t bytes = 0;
  uint64_t written_unix_ns = 0;
};

// Oldest first. A folder that has been removed holds none.
Result<std::vector<StoredDump>> list_dumps(const std::string& state_dir);

// The newest one with this ID, or with any for "latest", that `is_visible`.
Result<StoredDump> find_dump(const std::string& state_dir, std::string_view id,
                             const std::function<bool(const StoredDump&)>& is_visible);

// What is known of it without opening it.
proto::Dump listing_of(const StoredDump& file);

// "20261225-092230.123-" and `label`, made safe for a file's name and for a URL. The time is UTC.
std::string dump_id(uint64_t time_unix_ns, std::string_view label);

// STATE-DIR/dumps. A file gets its name only once it is whole and on the disk, so any thread or
// process may read the folder at any time. One thread writes.
class DumpStore {
 public:
  // Makes the folder, and clears away what a writer that died has left unfinished.
  static Result<DumpStore> open(const std::string& state_dir);

  // Another daemon had the folder first. The checkpoint is its own, so this store keeps none.
  bool is_shared() const { return shared_; }

  std::string path_of(std::string_view id) const;
  Status add(std::string_view id, std::string_view bytes);
  void remove(std::string_view id) const;

  // Removes the oldest until the rest fit, the newest always staying, and those written before
  // `oldest_unix_ns`.
  void prune(uint64_t max_bytes, uint64_t oldest_unix_ns);

  Status save_checkpoint(std::string_view bytes);
  void drop_checkpoint() const;
  // Makes a dump of the checkpoint that was left behind, if any, and gives its ID.
  Result<std::optional<std::string>> adopt_checkpoint() const;

 private:
  DumpStore(std::string state_dir, UniqueFd folder, bool shared)
      : state_dir_(std::move(state_dir)), folder_(std::move(folder)), shared_(shared) {}

  Status reopen_if_gone();
  Status publish(const std::string& name, std::string_view bytes) const;

  std::string state_dir_;
  UniqueFd folder_;
  bool shared_;
};

}  // namespace alloctrace::api
