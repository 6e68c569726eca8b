// The memory of one process image, summed by allocation stack. This is where a malloc, a free, an
// mmap or a page fault changes the figures; every view of a report is read from here.
//
//   blocks_ (BlockTable)           rows_ (StackRows)                     pages_ (PageTracker)
//   address -> size, row  ---->  one Row for each stack: live,  <----  mapping      -> row
//                                allocated, peak, mapped, ...          sampled page -> row
//
// A free names only an address. Its block gives the size, and the row of the stack that allocated
// it, so memory is always charged to its allocation site. With stacks A and B:
//
//   time  event                 blocks_                  A.live  B.live  heap
//    0    A: malloc(100) = p    p:(100,A)                  100       0    100
//    2    B: malloc(50)  = q    p:(100,A) q:(50,B)         100      50    150  <- the peak
//    5    free(p)               q:(50,B)                     0      50     50
//    6    A: malloc(30)  = p    p:(30,A) q:(50,B)           30      50     80
//
// Written at time 10, A has live 30, allocated 130, peak 100, and an area (its "spacetime") of
// 100*5 + 30*4 = 620 byte-nanoseconds. B has live 50, allocated 50, peak 50 and an area of 400.
//
// An event changes only its own row, so its cost does not grow with the number of stacks. A new
// peak merely increments a counter. A row saves its share of that peak, and extends its area, just
// before it next changes: A does both at time 5, and B when it is written.
//
// A sampled block counts as 1/p blocks, where p was its chance of being sampled (block.h). A free
// of an unknown address, such as one from before the capture, is counted as unmatched.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "abi/arch.h"
#include "model/block_groups.h"
#include "model/block_table.h"
#include "model/events.h"
#include "model/page_tracker.h"
#include "model/stack_rows.h"
#include "model/timeline.h"

namespace alloctrace::model {

// Counters that never go down, even when the heap's views are reset.
struct Totals {
  Amount allocated;
  uint64_t failures = 0;
  uint64_t lost_blocks = 0;
};

class HeapTracker {
 public:
  struct WriteOptions {
    StackId first_stack = 0;  // added to every stack's number
    std::optional<size_t> growth_mark;
    bool with_regions = false;
    uint64_t sample_bytes = 0;  // of its heap figures
  };

  struct Options {
    TimelineShape timeline;
    bool follows_pages = true;     // false without BPF
    bool describes_blocks = true;  // by thread, size and age, and by how they lie in pages
  };

  // `origin_ns` is the start of the recording's window, from which its times are written.
  HeapTracker(ImageId image, uint64_t origin_ns, uint64_t start_ns, const Options& options);

  // Sets the time of the calls that follow. Threads' clocks interleave, so it never goes back.
  void advance(uint64_t time_ns) {
    event_ns_ = in_window(time_ns);
    now_ns_ = std::max(now_ns_, event_ns_);
    if (now_ns_ > timeline_.open_span_end()) close_spans();
  }
  uint64_t in_window(uint64_t time_ns) const {
    return time_ns > origin_ns_ ? time_ns - origin_ns_ : 0;
  }

  // The second reads what the first brings into the cache.
  void prefetch_block(BlockKey block) const { blocks_.prefetch(block); }
  void prefetch_row_of(BlockKey block) const {
    if (const Block* found = blocks_.find(block)) rows_.prefetch(found->row());
  }

  RowId row_of(StackId stack) { return rows_.find_or_add(stack); }
  void record_malloc(uint32_t thread, const Allocation& allocation, RowId row_id);
  void record_free(uint32_t thread, const Free& freed);

  // A malloc and its free with nothing between them, which need no entry among the blocks. False,
  // with nothing done, if the block would make a new peak, is a sample, or ends a block that was
  // lost.
  bool record_temporary(uint32_t thread, const Allocation& allocation, RowId row_id) {
    const uint64_t raised_bytes = levels_.live_bytes + allocation.bytes;
    if (raised_bytes > peak_bytes_ || allocation.sample_bytes != 0 ||
        blocks_.find(allocation.block) != nullptr) {
      return false;
    }
    const Amount amount{allocation.bytes, 1};
    Row& row = rows_[row_id];
    row.allocated += amount;
    row.temporary += amount;
    if (groups_) groups_->record_temporary(thread, amount);
    totals_.allocated += amount;
    ++allocations_;
    place_block(allocation.block, amount);
    timeline_.record_instant(now_ns_, raised_bytes);
    return true;
  }

  // Between these two the old block still counts, but its address is free for another thread.
  void record_realloc_begin(uint32_t thread, const Free& freed);
  void record_realloc_end(uint32_t thread, bool released);

  void name_thread(uint32_t thread, std::string_view text, size_t offset = 0) {
    if (groups_) groups_->name_thread(thread, text, offset);
  }

  // For when an exact recorder goes over to sampling, and only the chosen blocks' frees will be
  // seen: those then stand for all that are live. `allocated` stays exact up to here.
  void keep_only_chosen(uint32_t sample_bytes);

  // For when the probes are detached and frees go unseen. The `live` view keeps its last figures,
  // but no longer counts in the timeline or the areas.
  void freeze_heap();
  // Resets the heap's views to zero.
  void forget_heap();

  // Their pages count as outside the heap if they have a `kind`.
  void assume_mapped(std::span<const AddressRange> extents,
                     std::optional<proto::OutsideHeap::Kind> kind = {});
  // They may hold blocks from before `time_ns` that were not seen, as after a fork.
  void set_older_memory(std::span<const AddressRange> ranges, uint64_t time_ns) {
    if (groups_) pages_.set_older(ranges, in_window(time_ns));
  }
  std::vector<AddressRange> extents() const { return pages_.extents(); }
  void record_mapping(MappingCall call, StackId stack,
                      const std::optional<MappingSites::Site>& site = {});
  void record_discard(AddressRange range, uint64_t began_ns);
  void record_page_fault(const PageFault& fault, StackId stack);
  void record_generated_code(AddressRange range) { pages_.record_generated_code(range); }
  void record_rss(const Rss& rss);
  // Without BPF, where mappings and pages are not seen: a reading from /proc, and how much of it
  // has come since the image began.
  void record_polled_rss(const Rss& rss, uint64_t growth_bytes);
  void apply_pagemap_scan(PagemapScan scan);

  void record_failure(const AllocationFailure& failure, StackId stack);

  void mark_growth(size_t mark) { rows_.mark_growth(mark); }

  // Returns the stacks that are no longer referred to; see StackRows::fold_idle_rows.
  std::vector<StackId> fold_idle_stacks(StackId rest, const std::vector<bool>& chosen);

  // The image has ended: its figures stay and its blocks are forgotten.
  void close(bool keep_regions, const proto::Process& facts, uint64_t sample_bytes);

  // Writes the figures as of the last advance().
  void write(const WriteOptions& options, proto::Process& process) const;

  // Empty without current heap figures. `entry_of_site` may be null.
  std::vector<proto::OutsideHeap> outside_heap(const proto::Process& facts, uint64_t sample_bytes,
                                               std::vector<uint32_t>* entry_of_site) const;

  template <class Visit>
  void for_each_block(Visit visit) const {
    blocks_.for_each([&](BlockKey key, const Block& block) {
      visit(key, block.amount().bytes, rows_[block.row()].stack);
    });
  }

  bool has_row(StackId stack) const { return rows_.contains(stack); }
  bool had_failure() const { return !failures_.empty(); }
  size_t entries() const { return blocks_.size() + pages_.entries(); }
  size_t memory_bytes() const;
  uint64_t start_ns() const { return start_ns_; }
  uint64_t now_ns() const { return now_ns_; }
  uint64_t live_bytes() const { return levels_.live_bytes + frozen_bytes_; }
  uint64_t mapped_bytes() const { return levels_.mapped_bytes; }
  uint64_t allocations() const { return allocations_; }
  const std::optional<Rss>& rss() const { return rss_; }
  const PageTracker& pages() const { return pages_; }
  const StackRows& rows() const { return rows_; }
  const Totals& totals() const { return totals_; }

 private:
  struct Realloc {
    Free freed;
    std::optional<Block> block;
  };

  // What only a walk through the live blocks can tell.
  struct Survey {
    BlockAges ages;
    proto::HeapPages pages;
    RowAmounts pinned;
    int64_t sampling_error_bytes = 0;  // of the pinned pages
  };

  // Only one block in so many bytes is looked up among the mappings, and stands for the rest.
  void place_block(BlockKey block, Amount amount) {
    constexpr uint64_t kBytesBetweenLookups = 64 << 10;
    unplaced_bytes_ += amount.bytes + amount.count * kBlockOverheadBytes;
    if (unplaced_bytes_ < kBytesBetweenLookups) return;
    pages_.record_blocks(address_of(block), std::exchange(unplaced_bytes_, 0));
  }

  bool is_temporary(const Block& block, uint32_t thread, const Free& freed) const {
    return freed.latest_of_thread &&
           (groups_ ? groups_->may_be_of(block, thread) : block.thread() == (thread & 0xff));
  }

  Survey survey_blocks(const proto::Process& facts, uint64_t sample_bytes) const;
  MappingSites::HeapFacts heap_facts(const proto::Process& facts, uint64_t sample_bytes) const;
  void write_resident_parts(uint64_t sample_bytes, const Survey& survey,
                            proto::Process& process) const;
  void close_spans();
  void add_block(const Block& block);
  void subtract_block(const Block& block, bool temporary);

  uint64_t origin_ns_;
  uint64_t start_ns_;
  uint64_t now_ns_;
  uint64_t event_ns_ = 0;  // behind now_ns_ when a snapshot has run ahead of the events
  StackRows rows_;
  BlockTable blocks_;
  absl::flat_hash_map<uint32_t, Realloc> reallocs_;  // by thread
  PageTracker pages_;
  std::vector<proto::Refusal> failures_;
  Timeline timeline_;
  Timeline::Levels levels_;
  std::optional<Rss> rss_;
  std::optional<Rss> polled_rss_;
  std::unique_ptr<BlockGroups> groups_;  // with Options::describes_blocks
  std::unique_ptr<Survey> last_survey_;  // once the blocks are forgotten

  Totals totals_;
  uint64_t frozen_bytes_ = 0;
  uint64_t allocations_ = 0;
  uint64_t unmatched_frees_ = 0;
  uint64_t live_blocks_ = 0;
  uint64_t peak_bytes_ = 0;
  uint64_t blocks_at_peak_ = 0;
  uint64_t peak_ns_;
  uint64_t unplaced_bytes_ = 0;
  uint64_t first_anonymous_bytes_ = 0;
  uint64_t peak_anonymous_bytes_ = 0;
  uint64_t anonymous_growth_ = 0;
  uint64_t peak_anonymous_growth_ = 0;
  uint8_t dither_ = 0;
  bool follows_pages_;
  bool has_older_memory_ = false;
};

}  // namespace alloctrace::model
