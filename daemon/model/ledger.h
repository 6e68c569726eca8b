#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <deque>
#include <optional>
#include <vector>

#include "daemon/model/block.h"
#include "daemon/model/events.h"
#include "daemon/model/range_map.h"
#include "daemon/model/stack_table.h"
#include "daemon/model/timeline.h"

namespace alloctrace::model {

// The memory of one image, by stack: every view is kept here and nowhere else.
class Ledger {
 public:
  static constexpr size_t kRefusalsKept = 128;

  // `origin_ns` is the start of the recording's window, from which its times are written.
  Ledger(uint64_t origin_ns, uint64_t start_ns);

  // Sets the time of the calls that follow. Threads' clocks interleave, so it never goes back.
  void advance(uint64_t time_ns);

  void allocate(uint32_t thread, const Allocation& allocation, StackId stack);
  void release(uint32_t thread, const Release& release);

  // Between these two the old block still counts, but its address is free for another thread.
  void begin_resize(uint32_t thread, const Release& release);
  void end_resize(uint32_t thread, bool released);

  void remap(const Remapping& remapping, StackId stack);
  void refuse(const Refusal& refusal, StackId stack);

  // The image has ended: its figures stay and its blocks are forgotten.
  void close();

  // As it stands at the last advance().
  void write(proto::Process& process) const;

  template <class Visit>
  void for_each_block(Visit visit) const {
    for (const auto& [key, block] : blocks_)
      visit(key, block.amount().bytes, rows_[block.row()].stack);
  }

  bool has_row(StackId stack) const { return row_of_stack_.contains(stack); }
  size_t entries() const { return blocks_.size() + mappings_.size(); }
  uint64_t live_bytes() const { return live_bytes_; }
  uint64_t mapped_bytes() const { return mapped_bytes_; }
  uint64_t allocations() const { return allocations_; }

 private:
  struct Row {
    StackId stack = 0;
    Amount live, allocated, temporary, mapped, failed;
    Amount peak;  // valid if `peak_number` is current; else `live` is the peak's share
    uint64_t peak_number = 0;
    uint64_t changed_ns = 0;  // the two areas are summed up to here
    __uint128_t byte_nanoseconds = 0;
    __uint128_t block_nanoseconds = 0;
    double live_variance = 0;
    double allocated_variance = 0;
  };

  struct Resize {
    Release release;
    std::optional<Block> block;
  };

  struct Mapping {
    uint32_t row;
    uint64_t made_ns;
  };

  uint32_t row_index(StackId stack);
  void settle(Row& row) const;
  std::optional<Block> take_block(const Release& release);
  void retire(const Block& block, bool temporary);
  void unmap(RuntimeAddress start, uint64_t bytes, uint64_t made_before_ns);
  void note_totals() { timeline_.record(now_ns_, live_bytes_, mapped_bytes_); }

  uint64_t origin_ns_;
  uint64_t start_ns_;
  uint64_t now_ns_;
  std::vector<Row> rows_;
  absl::flat_hash_map<StackId, uint32_t> row_of_stack_;
  absl::flat_hash_map<BlockKey, Block> blocks_;
  absl::flat_hash_map<uint32_t, Resize> resizes_;  // by thread
  RangeMap<Mapping> mappings_;
  std::deque<proto::Refusal> refusals_;
  Timeline timeline_;

  uint64_t live_bytes_ = 0;
  uint64_t mapped_bytes_ = 0;
  uint64_t allocations_ = 0;
  uint64_t unmatched_frees_ = 0;
  uint64_t peak_bytes_ = 0;
  uint64_t peak_ns_;
  uint64_t peak_number_ = 0;  // counts the times that the heap has reached a new height
  uint8_t dither_ = 0;
};

}  // namespace alloctrace::model
