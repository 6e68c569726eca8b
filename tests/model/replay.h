// Events replayed through the model, and its answers by call site.
#pragma once

#include <gtest/gtest.h>

#include <array>
#include <map>
#include <memory>
#include <string>

#include "model/model.h"
#include "proto/uint128.h"

namespace alloctrace::model {

inline constexpr uint32_t kPid = 100;
inline constexpr ImageId kImage = 1;
inline constexpr uint64_t kCodeStart = 0x400000;
inline constexpr uint64_t kHeapStart = 0x7f0000000000;
inline constexpr uint64_t kMiB = uint64_t{1} << 20;
inline constexpr uint64_t kNoSite = ~uint64_t{0};
inline constexpr uint64_t kSites = 12;

inline CodeRef file_named(const std::string& path) {
  return std::make_shared<Code>(proto::Module::KIND_FILE, path);
}

// One traced process. Each stack has one frame, whose file offset is called its site.
struct Replay {
  explicit Replay(const ProfileOptions& options = {}) : profile(model.open_profile(options)) {
    model.spaces().map(kPid, {{kCodeStart}, {kCodeStart + kMiB}, {0}, file_named("/bin/program")});
    process.facts.set_pid(kPid);
    model.watch(profile, kImage, process);
  }

  EventContext caller(uint32_t thread = 1) const { return {now_ns, image, thread}; }
  RawStack stack(uint64_t site) {
    frame[0] = kCodeStart + site;
    return {frame};
  }

  void allocate(uint64_t site, BlockKey block, uint64_t bytes, uint32_t thread = 1) {
    model.record_malloc(caller(thread), {block, bytes}, stack(site));
  }
  void release(BlockKey block) { release({block}, 1); }
  void release(const Free& freed, uint32_t thread) {
    model.record_heap_calls(std::array{HeapCall{caller(thread), freed}});
  }
  void map(uint64_t site, uint64_t start, uint64_t bytes, bool populated = false) {
    model.record_mapping(caller(), {now_ns, {}, 0, {start}, bytes, populated}, stack(site));
  }
  void unmap(uint64_t start, uint64_t bytes, uint64_t began_ns) {
    model.record_mapping(caller(), {began_ns, {start}, bytes}, {});
  }
  proto::Recording read() { return model.snapshot(profile, now_ns).recording(); }

  Model model;
  Profile& profile;
  InitialProcessState process;
  ImageId image = kImage;
  uint64_t now_ns = 0;
  std::array<uint64_t, 1> frame{};
};

inline uint64_t site_of(const proto::Recording& recording, uint32_t number) {
  const proto::Stack& stack = recording.stacks(static_cast<int>(number));
  if (stack.frames().empty()) return kNoSite;
  return recording.frames(static_cast<int>(stack.frames(0))).file_offset();
}

inline std::map<uint64_t, proto::Usage> by_site(const proto::Recording& recording,
                                                int process = 0) {
  std::map<uint64_t, proto::Usage> sites;
  for (const proto::Usage& usage : recording.processes(process).usage()) {
    EXPECT_TRUE(sites.emplace(site_of(recording, usage.stack()), usage).second);
  }
  return sites;
}

using Tally = std::pair<uint64_t, uint64_t>;  // bytes, blocks

inline Tally tally_of(const proto::Amount& amount) { return {amount.bytes(), amount.count()}; }
inline uint64_t narrow(const proto::Uint128& area) {
  return static_cast<uint64_t>(proto::load(area));
}

}  // namespace alloctrace::model
