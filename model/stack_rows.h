#pragma once

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "base/prefetch.h"
#include "model/block.h"
#include "model/events.h"
#include "model/timeline.h"

namespace alloctrace::model {

using RowId = uint32_t;
using RowAmounts = absl::flat_hash_map<RowId, Amount>;

inline constexpr size_t kGrowthMarks = 4;

// The views of one stack in one process.
struct Row {
  __uint128_t area_until(uint64_t now_ns) const {
    return byte_nanoseconds + __uint128_t{live.bytes} * (now_ns - changed_ns);
  }

  // Every heap call needs these.
  __uint128_t byte_nanoseconds = 0;
  __uint128_t block_nanoseconds = 0;
  uint64_t changed_ns = 0;  // the areas are summed up to here
  Amount live, allocated, temporary;
  Amount peak;  // valid if `peak_number` is current; else `live` is its share of the peak
  uint64_t peak_number = 0;
  double live_variance = 0;
  StackId stack = 0;
  bool unused = false;
  bool is_listed = false;  // among the rows that may have an area in the timeline's open span

  __uint128_t charted_byte_nanoseconds = 0;  // the area in the timeline's closed spans
  Amount mapped, failed;
  double allocated_variance = 0;
  uint32_t page_samples = 0;
  uint32_t site = ~uint32_t{0};  // of its mappings; see mapping_sites.h
  std::array<uint32_t, kGrowthMarks> marked_samples{};
};

// A process's rows. Peaks and areas are updated lazily, when a row changes: see heap_tracker.h.
class StackRows {
 public:
  RowId find_or_add(StackId stack);
  bool contains(StackId stack) const { return by_stack_.contains(stack); }
  bool is_row_of(RowId row, StackId stack) const {
    return row < rows_.size() && rows_[row].stack == stack && !rows_[row].unused;
  }
  void prefetch(RowId row) const {
    if (row >= rows_.size()) return;
    prefetch_line(&rows_[row].byte_nanoseconds);
    prefetch_line(&rows_[row].allocated.count);
    prefetch_line(&rows_[row].unused);
  }
  Row& operator[](RowId row) { return rows_[row]; }
  const Row& operator[](RowId row) const { return rows_[row]; }

  template <class Visit>
  void for_each(Visit visit) const {
    for (const Row& row : rows_) {
      if (!row.unused) visit(row.stack, row.live, row.allocated, row.page_samples);
    }
  }

  // Brings a row up to `now_ns`. It must precede any change to `live`.
  void update_areas(Row& row, uint64_t now_ns) const {
    now_ns = std::min(now_ns, frozen_ns_);
    if (row.peak_number != peak_number_) {
      row.peak = row.live;
      row.peak_number = peak_number_;
    }
    row.byte_nanoseconds = row.area_until(now_ns);
    row.block_nanoseconds += __uint128_t{row.live.count} * (now_ns - row.changed_ns);
    row.changed_ns = now_ns;
  }

  // It must follow any change that can give a row an area.
  void list_for_timeline(RowId row) {
    if (!std::exchange(rows_[row].is_listed, true)) listed_.push_back(row);
  }

  // The heap is larger than ever: every row's `live` is now its share of the peak.
  void record_peak() { ++peak_number_; }

  double live_variance() const {
    double variance = 0;
    for (const Row& row : rows_) variance += row.live_variance;
    return variance;
  }

  // Each row's area since the last span was closed.
  std::vector<Timeline::Band> open_bands(uint64_t now_ns) const;
  std::vector<Timeline::Band> close_bands(uint64_t now_ns);

  void mark_growth(size_t mark);

  // The areas stop at `now_ns`, until the heap is forgotten.
  void freeze_live(uint64_t now_ns) { frozen_ns_ = std::min(frozen_ns_, now_ns); }
  void forget_heap();

  // Adds the history of rows that hold nothing to the row of `rest`, and returns their stacks.
  // `chosen` says, for each stack, whether it may go.
  std::vector<StackId> fold_idle_rows(StackId rest, const std::vector<bool>& chosen,
                                      uint64_t now_ns);

  // No row will be added.
  void close();

  // `entry_of_site` is from MappingSites::outside_heap().
  void write(uint64_t now_ns, StackId first_stack, std::optional<size_t> growth_mark,
             const std::vector<uint32_t>& entry_of_site, const RowAmounts& pinned,
             proto::Process& process) const;
  size_t memory_bytes() const;

 private:
  std::vector<Row> rows_;
  std::vector<RowId> free_ids_;
  std::vector<RowId> listed_;  // most stacks hold nothing for most of the time
  absl::flat_hash_map<StackId, RowId> by_stack_;
  uint64_t peak_number_ = 0;
  uint64_t frozen_ns_ = ~uint64_t{0};
};

}  // namespace alloctrace::model
