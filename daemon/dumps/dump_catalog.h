#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>

#include "api/dump_store.h"
#include "base/result.h"
#include "daemon/access/access_rules.h"
#include "proto/dumps.pb.h"

namespace alloctrace::daemon {

// The dumps in a state folder, as each caller may see them: an ordinary user gets those of the
// processes that they could have traced, without a word of any other. Any thread may call it.
class DumpCatalog {
 public:
  explicit DumpCatalog(std::string state_dir) : state_dir_(std::move(state_dir)) {}

  Result<proto::DumpList> list(const Caller& caller);

  // The bytes of a *.alloctrace file. "latest" is the newest that the caller may see.
  Result<std::shared_ptr<const std::string>> fetch(const Caller& caller, std::string_view id);

 private:
  struct Entry {
    proto::Dump listed;
    std::optional<proto::Postmortem::Owner> owner;
    std::string owners_summary;
    std::string remote_top_stack;
  };

  Entry entry_of(const api::StoredDump& file);

  const std::string state_dir_;
  std::mutex mutex_;
  std::map<std::string, Entry> entries_;  // by ID; a dump never changes, so each is read once
};

}  // namespace alloctrace::daemon
