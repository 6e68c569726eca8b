#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "daemon/metrics/metrics_snapshot.h"
#include "proto/recording.pb.h"

namespace alloctrace::daemon {

struct NamedModule {
  std::string path;
  std::string build_id;
  proto::Module::Names names = proto::Module::NAMES_NONE;
  uint64_t start = 0;
};

// One of pprof's locations.
struct NamedFrame {
  struct Call {
    std::string function;
    std::string file;
    uint32_t line = 0;
  };

  std::shared_ptr<const NamedModule> module;
  uint64_t address = 0;
  std::vector<Call> calls;  // the innermost inlined one first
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

// The named form of every stack that the agent now has, so that each is named once. One thread at a
// time may use it.
class SymbolizedStackCache {
 public:
  // Whether it is new, or due for another try.
  bool wants(uint64_t key, uint64_t now_ns) const {
    const auto known = entries_.find(key);
    return known == entries_.end() || known->second.retry_ns <= now_ns;
  }

  // Forgets the stacks that `reading` does not have, and returns those that it wants.
  struct Wanted {
    std::vector<uint32_t> numbers;
    std::vector<uint64_t> keys;
  };
  Wanted turn_to(const MetricsSnapshot& reading, uint64_t now_ns);

  // `named` has the stacks of `wanted`, in order.
  void enter(const Wanted& wanted, const proto::Recording& named, uint64_t now_ns);

  const StackRef& operator[](uint64_t key) const { return entries_.at(key).stack; }
  void prefetch(uint64_t key) const { entries_.prefetch(key); }

 private:
  struct Entry {
    StackRef stack;
    uint64_t turn = 0;
    uint64_t retry_ns = 0;  // when to name it again
  };

  uint64_t turn_ = 0;
  absl::flat_hash_map<uint64_t, Entry> entries_;
  absl::flat_hash_map<uint64_t, std::weak_ptr<const NamedFrame>> frames_;
  absl::flat_hash_map<uint64_t, std::weak_ptr<const NamedModule>> modules_;
  size_t frames_after_sweep_ = 0;
};

}  // namespace alloctrace::daemon
