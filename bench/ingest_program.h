// A made-up program, and the events that exact probes would send of it.
#pragma once

#include <sys/mman.h>

#include <array>
#include <cstddef>
#include <cstring>
#include <random>
#include <vector>

#include "base/addresses.h"
#include "base/unique_fd.h"
#include "sources/ebpf/event_ring.h"

namespace alloctrace::bench {

// The writer's end of a ring that is laid out as BPF's is.
class ReplayRing {
 public:
  static constexpr size_t kBurstBytes = size_t{2} << 20;  // more than a core's own cache holds
  static constexpr size_t kRingBytes = 2 * kBurstBytes;

  ReplayRing() : file_(memfd_create("ring", MFD_CLOEXEC)) {
    constexpr size_t kFileBytes = 2 * kPageBytes + 2 * kRingBytes;
    if (ftruncate(file_.get(), kFileBytes) != 0) std::abort();
    pages_ = ebpf::map_shared(file_.get(), 0, kFileBytes, PROT_READ | PROT_WRITE).value();
  }

  int fd() const { return file_.get(); }
  bool has_room() const { return written_ < kBurstBytes; }

  void write(const void* event, uint64_t bytes) {
    std::byte* record = pages_.get() + 2 * kPageBytes + produced() % kRingBytes + written_;
    std::memcpy(record, &bytes, sizeof bytes);
    std::memcpy(record + sizeof bytes, event, bytes);
    written_ += sizeof bytes + bytes;
  }

  // The kernel maps the data twice in a row. Here what ran over is copied.
  void publish() {
    std::byte* data = pages_.get() + 2 * kPageBytes;
    const size_t end = produced() % kRingBytes + written_;
    if (end > kRingBytes) std::memcpy(data, data + kRingBytes, end - kRingBytes);
    produced() += std::exchange(written_, 0);
  }

 private:
  uint64_t& produced() { return *reinterpret_cast<uint64_t*>(pages_.get() + kPageBytes); }

  UniqueFd file_;
  ebpf::SharedPages pages_;
  uint64_t written_ = 0;
};

// It allocates from call sites that are all equally busy, and picks its long-lived blocks to free
// at random. Both are harder on caches than real programs are.
class ReplayedProgram {
 public:
  static constexpr uint32_t kPid = 4'200'000;  // above any real one
  static constexpr uint32_t kImage = 1;
  static constexpr uint64_t kCodeStart = 0x5555'0000'0000;
  static constexpr uint64_t kCodeBytes = uint64_t{16} << 20;
  static constexpr size_t kSites = 4096;
  static constexpr size_t kFrames = 16;

  explicit ReplayedProgram(size_t most_blocks) : sites_(kSites), blocks_(most_blocks) {
    // Stacks fan out from one root.
    for (size_t site = 0; site < kSites; ++site) {
      for (size_t i = 0; i < kFrames; ++i)
        sites_[site][i] = kCodeStart + ((site >> i) * kFrames + i) * 173;
    }
  }

  size_t live_blocks() const { return live_blocks_; }
  uint64_t live_bytes() const { return live_bytes_; }
  uint64_t events() const { return events_; }

  // One temporary block, and one that stays. Once there are enough, it takes an older one's place.
  void step(ReplayRing& ring) {
    release(ring, allocate(ring), EVENT_TEMPORARY);
    if (live_blocks_ < blocks_.size()) {
      blocks_[live_blocks_++] = allocate(ring);
    } else {
      Held& old = blocks_[random_() % blocks_.size()];
      release(ring, std::exchange(old, allocate(ring)), 0);
    }
  }

 private:
  static constexpr size_t kSizeClasses = 32;

  struct Held {
    uint64_t address = 0;
    uint64_t bytes = 0;
  };

  event_header header(uint8_t type, uint8_t flags) {
    ++events_;
    return {events_ * 1000, kImage, kPid, kPid, type, flags};
  }

  Held allocate(ReplayRing& ring) {
    const uint64_t choice = random_();
    Held block{.bytes = (choice >> 32) % (16 * kSizeClasses)};
    if (std::vector<uint64_t>& freed = freed_[block.bytes / 16]; freed.empty()) {
      block.address = std::exchange(top_, top_ + block.bytes / 16 * 16 + 32);
    } else {
      block.address = freed.back();
      freed.pop_back();
    }
    live_bytes_ += block.bytes;
    call_.header = header(EVENT_ALLOCATED, 0);
    call_.address = block.address;
    call_.bytes = block.bytes;
    std::memcpy(call_.frames, sites_[choice % kSites].data(), kFrames * sizeof(uint64_t));
    ring.write(&call_, offsetof(call_event, frames) + kFrames * sizeof(uint64_t));
    return block;
  }

  void release(ReplayRing& ring, Held block, uint8_t flags) {
    freed_[block.bytes / 16].push_back(block.address);
    live_bytes_ -= block.bytes;
    const free_event event{header(EVENT_FREED, flags), block.address};
    ring.write(&event, sizeof event);
  }

  std::mt19937_64 random_{1};
  std::vector<std::array<uint64_t, kFrames>> sites_;
  std::vector<Held> blocks_;
  std::array<std::vector<uint64_t>, kSizeClasses> freed_;
  call_event call_{.depth = kFrames, .allocator_frames = 1, .end = UNWIND_END_ROOT};
  uint64_t top_ = 0x5556'0000'0010;
  size_t live_blocks_ = 0;
  uint64_t live_bytes_ = 0;
  uint64_t events_ = 0;
};

}  // namespace alloctrace::bench
