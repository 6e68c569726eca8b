#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <forward_list>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "daemon/metrics/metrics_snapshot.h"
#include "model/snapshot.h"
#include "report/pprof/locations.h"

namespace alloctrace::daemon {

// A location, with the module and the names that it refers to.
struct NamedFrame {
  report::PprofLocation location;
  uint64_t address = 0;
  std::shared_ptr<const proto::Module> module;
  std::forward_list<std::string> names;
};

// A stack as scrapers see it. It never changes, and has no runtime address in it.
struct NamedStack {
  std::vector<std::shared_ptr<const NamedFrame>> frames;  // innermost first
  uint64_t key = 0;                                       // of its frames' addresses
  std::string site;  // the innermost function that is not the runtime's or a standard library's
};

using StackRef = std::shared_ptr<const NamedStack>;

// A stack that is no code, and only says what kind of memory it stands for.
StackRef marker_stack(std::string_view name);

// The named form of every stack that the agent now has, so that each is named once. It also keeps
// the symbolizer's answer for each frame, so that a new stack of known frames needs no worker. It
// holds no file open. One thread at a time may use it.
class SymbolizedStackCache {
 public:
  using Symbolize = std::function<proto::Recording(model::Snapshot)>;

  // Whether the stack is new, or due for another try.
  bool wants(uint64_t key, uint64_t now_ns) const {
    const auto known = stacks_.find(key);
    return known == stacks_.end() || known->second.retry_ns <= now_ns;
  }

  // Forgets the stacks that `snapshot` does not have, and names those that it wants. New frames can
  // take seconds.
  void update(const MetricsSnapshot& snapshot, uint64_t now_ns, const Symbolize& symbolize);

  const StackRef& operator[](uint64_t key) const { return stacks_.at(key).stack; }
  void prefetch(uint64_t key) const { stacks_.prefetch(key); }

 private:
  struct Entry {
    StackRef stack;
    uint64_t generation = 0;  // of the last snapshot that had it
    uint64_t retry_ns = 0;    // when to name it again
  };

  // The symbolizer's answers about one file.
  struct Symbols {
    std::weak_ptr<model::Code> code;
    proto::Module module;
    google::protobuf::RepeatedPtrField<std::string> strings;
    absl::flat_hash_map<uint64_t, proto::Frame> frames;  // by file offset
  };

  void name_frames(model::Snapshot& wanted, const Symbolize& symbolize);
  void add_stacks(const std::vector<uint64_t>& keys, const proto::Recording& named,
                  uint64_t now_ns);
  void sweep();

  uint64_t generation_ = 0;
  absl::flat_hash_map<uint64_t, Entry> stacks_;
  absl::flat_hash_map<uint64_t, Symbols> symbols_;  // by Code::key
  // Stacks share equal frames and modules.
  absl::flat_hash_map<uint64_t, std::weak_ptr<const NamedFrame>> frames_;
  absl::flat_hash_map<uint64_t, std::weak_ptr<const proto::Module>> modules_;
  size_t frames_after_sweep_ = 0;
};

}  // namespace alloctrace::daemon
