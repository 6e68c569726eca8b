#include "model/heap_tracker.h"

#include <algorithm>
#include <utility>

#include "proto/outside_heap.h"

namespace alloctrace::model {
namespace {

constexpr size_t kFailuresKept = 128;
// 256 over the golden ratio, and odd: it visits every value, far apart.
constexpr uint8_t kDitherStep = 159;

}  // namespace

HeapTracker::HeapTracker(ImageId image, uint64_t origin_ns, uint64_t start_ns,
                         const TimelineShape& shape)
    : origin_ns_(origin_ns),
      start_ns_(in_window(start_ns)),
      now_ns_(start_ns_),
      pages_(image),
      timeline_(start_ns_, shape),
      peak_ns_(start_ns_) {}

void HeapTracker::close_spans() {
  while (now_ns_ > timeline_.open_span_end()) {
    timeline_.close_span(rows_.close_bands(timeline_.open_span_end()));
  }
}

void HeapTracker::record_malloc(uint32_t thread, const Allocation& allocation, RowId row_id) {
  dither_ += kDitherStep;
  const Block block(allocation, row_id, thread, dither_);
  const auto [entry, added] = blocks_.try_emplace(allocation.block, block);
  if (!added) {
    // The address is in use again, so its free was lost or was never a call.
    subtract_block(std::exchange(*entry, block), false);
  }
  Row& row = rows_[row_id];
  const Amount amount = block.amount();
  row.allocated += amount;
  row.allocated_variance += block.variance();
  allocations_ += amount.count;
  totals_.allocated += amount;
  place_block(allocation.block, amount);
  add_block(block);
}

void HeapTracker::add_block(const Block& block) {
  Row& row = rows_[block.row()];
  const Amount amount = block.amount();
  rows_.update_areas(row, now_ns_);
  rows_.list_for_timeline(block.row());
  row.live += amount;
  row.live_variance += block.variance();
  levels_.live_bytes += amount.bytes;
  live_blocks_ += amount.count;
  if (levels_.live_bytes > peak_bytes_) {
    peak_bytes_ = levels_.live_bytes;
    blocks_at_peak_ = live_blocks_;
    peak_ns_ = now_ns_;
    rows_.record_peak();
  }
  timeline_.record(now_ns_, levels_);
}

void HeapTracker::subtract_block(const Block& block, bool temporary) {
  Row& row = rows_[block.row()];
  const Amount amount = block.amount();
  rows_.update_areas(row, now_ns_);
  row.live -= amount;
  if (temporary) row.temporary += amount;
  row.live_variance = row.live.count == 0 ? 0 : std::max(0.0, row.live_variance - block.variance());
  levels_.live_bytes -= amount.bytes;
  live_blocks_ -= amount.count;
  timeline_.record(now_ns_, levels_);
}

void HeapTracker::record_free(uint32_t thread, const Free& freed) {
  if (const auto block = blocks_.take(freed.block)) {
    subtract_block(*block, freed.latest_of_thread && block->may_belong_to(thread));
  } else if (!freed.nested) {
    ++unmatched_frees_;
  }
}

void HeapTracker::record_realloc_begin(uint32_t thread, const Free& freed) {
  record_realloc_end(thread, false);  // one whose outcome never came
  reallocs_[thread] = {freed, blocks_.take(freed.block)};
}

void HeapTracker::record_realloc_end(uint32_t thread, bool released) {
  const auto found = reallocs_.find(thread);
  if (found == reallocs_.end()) return;
  const auto [freed, block] = found->second;
  reallocs_.erase(found);
  if (!block) {
    if (released) ++unmatched_frees_;
  } else if (released) {
    subtract_block(*block, freed.latest_of_thread && block->may_belong_to(thread));
  } else if (!blocks_.try_emplace(freed.block, *block).second) {
    subtract_block(*block, false);
  }
}

void HeapTracker::keep_only_chosen(uint32_t sample_bytes) {
  const BlockTable all = std::exchange(blocks_, {});
  const auto resample = [&](const Block& block) {
    subtract_block(block, false);
    return block.as_sample(sample_bytes, dither_ += kDitherStep);
  };
  all.for_each([&](BlockKey key, const Block& block) {
    if (const auto sample = resample(block)) blocks_.try_emplace(key, *sample);
  });
  for (auto& [thread, realloc] : reallocs_) {
    if (realloc.block) realloc.block = resample(*realloc.block);
  }
  blocks_.for_each([this](BlockKey, const Block& block) { add_block(block); });
  for (const auto& [thread, realloc] : reallocs_) {
    if (realloc.block) add_block(*realloc.block);
  }
}

void HeapTracker::freeze_heap() {
  rows_.freeze_live(now_ns_);
  frozen_bytes_ = std::exchange(levels_.live_bytes, 0);
  live_blocks_ = 0;
  blocks_ = {};
  reallocs_ = {};
  timeline_.record(now_ns_, levels_);
}

void HeapTracker::forget_heap() {
  freeze_heap();
  rows_.forget_heap();
  pages_.sites().forget_blocks();
  timeline_.forget_heap();
  frozen_bytes_ = allocations_ = peak_bytes_ = blocks_at_peak_ = 0;
  peak_ns_ = now_ns_;
}

void HeapTracker::assume_mapped(std::span<const AddressRange> extents,
                                std::optional<proto::OutsideHeap::Kind> kind) {
  pages_.assume(extents, kind ? pages_.sites().find_or_add({*kind}) : MappingSites::kNone);
}

void HeapTracker::record_mapping(MappingCall call, StackId stack,
                                 const std::optional<MappingSites::Site>& site) {
  call.began_ns = in_window(call.began_ns);
  const RowId row = call.bytes != 0 ? rows_.find_or_add(stack) : 0;
  if (call.bytes != 0)
    rows_[row].site = site ? pages_.sites().find_or_add(*site) : MappingSites::kNone;
  pages_.record_mapping(call, row, event_ns_, rows_);
  levels_.mapped_bytes = pages_.mapped_bytes();
  timeline_.record(now_ns_, levels_);
}

void HeapTracker::record_discard(AddressRange range, uint64_t began_ns) {
  pages_.record_discard(range, in_window(began_ns), rows_);
}

void HeapTracker::record_page_fault(const PageFault& fault, StackId stack) {
  pages_.record_page_fault(fault, rows_.find_or_add(stack), event_ns_, rows_);
}

void HeapTracker::record_rss(const Rss& rss) {
  if (rss.huge_page) pages_.populate(*rss.huge_page, event_ns_, rows_);
  if (!rss_) first_anonymous_bytes_ = rss.anonymous_bytes;
  rss_ = rss;
  peak_anonymous_bytes_ = std::max(peak_anonymous_bytes_, rss.anonymous_bytes);
  levels_.resident_bytes = rss.anonymous_bytes + rss.file_bytes;
  timeline_.record(now_ns_, levels_);
}

void HeapTracker::record_anonymous_growth(uint64_t bytes) {
  anonymous_growth_ = bytes;
  peak_anonymous_growth_ = std::max(peak_anonymous_growth_, bytes);
  peak_anonymous_bytes_ = std::max(peak_anonymous_bytes_, bytes);
}

std::vector<proto::OutsideHeap> HeapTracker::outside_heap(
    const proto::Process& facts, uint64_t sample_bytes,
    std::vector<uint32_t>* entry_of_site) const {
  if (facts.has_heap_window() && facts.heap_window().state() != proto::HeapWindow::STATE_CURRENT)
    return {};
  sample_bytes = std::max(sample_bytes, facts.sampler().sample_bytes());
  if (peak_anonymous_bytes_ < kLeastListedBytes) return {};
  const uint64_t peak_block_bytes = peak_bytes_ + blocks_at_peak_ * kBlockOverheadBytes;
  if (peak_anonymous_growth_ == 0) {
    return pages_.sites().outside_heap(
        {facts, sample_bytes, peak_block_bytes, first_anonymous_bytes_, peak_anonymous_bytes_},
        entry_of_site);
  }
  const uint64_t allowed = memory_for_blocks(peak_block_bytes, sample_bytes);
  if (peak_anonymous_growth_ < allowed + proto::kLeastMissingBytes) return {};
  proto::OutsideHeap unplaced;
  unplaced.set_kind(proto::OutsideHeap::KIND_UNPLACED);
  unplaced.set_bytes(anonymous_growth_ - std::min(anonymous_growth_, allowed));
  unplaced.set_peak_bytes(peak_anonymous_growth_ - allowed);
  return {unplaced};
}

void HeapTracker::apply_pagemap_scan(PagemapScan scan) {
  scan.began_ns = in_window(scan.began_ns);
  pages_.apply_pagemap_scan(scan, rows_);
  record_rss(scan.rss);
}

void HeapTracker::record_failure(const AllocationFailure& failure, StackId stack) {
  Amount& failed = rows_[rows_.find_or_add(stack)].failed;
  failed += {std::min(failure.bytes, UINT64_MAX - failed.bytes), 1};
  ++totals_.failures;
  if (failures_.size() == kFailuresKept) failures_.erase(failures_.begin());
  proto::Refusal& kept = failures_.emplace_back();
  kept.set_time_ns(now_ns_);
  kept.set_stack(stack);
  kept.set_bytes(failure.bytes);
  kept.set_call(failure.call);
  kept.set_error_number(failure.error_number);
  if (failure.memory_limits) *kept.mutable_circumstances() = *failure.memory_limits;
}

std::vector<StackId> HeapTracker::fold_idle_stacks(StackId rest, const std::vector<bool>& chosen) {
  std::vector<StackId> folded = rows_.fold_idle_rows(rest, chosen, now_ns_);
  std::vector<bool> is_folded(chosen.size());
  for (const StackId stack : folded) is_folded[stack] = true;
  timeline_.forget_bands(is_folded);
  return folded;
}

void HeapTracker::close(bool keep_regions) {
  blocks_ = {};
  reallocs_ = {};
  rows_.close();
  pages_.forget_samples();
  if (!keep_regions) pages_.forget_mappings();
}

void HeapTracker::write(const WriteOptions& options, proto::Process& process) const {
  process.set_start_ns(start_ns_);
  process.set_end_ns(now_ns_);
  process.set_peak_ns(peak_ns_);
  process.set_unmatched_frees(unmatched_frees_);
  for (const proto::Refusal& failure : failures_) {
    (*process.add_refusals() = failure).set_stack(options.first_stack + failure.stack());
  }
  if (rss_) {
    process.set_end_anonymous_bytes(rss_->anonymous_bytes);
    process.set_end_file_bytes(rss_->file_bytes);
    process.set_end_swap_bytes(rss_->swap_bytes);
  }
  timeline_.write(now_ns_, rows_.open_bands(now_ns_), options.first_stack, process);
  process.set_peak_anonymous_bytes(peak_anonymous_bytes_);
  std::vector<uint32_t> entry_of_site;
  for (proto::OutsideHeap& part : outside_heap(process, options.sample_bytes, &entry_of_site))
    *process.add_outside_heap() = std::move(part);
  rows_.write(now_ns_, options.first_stack, options.growth_mark, entry_of_site, process);
  if (options.with_regions) pages_.write_regions(options.first_stack, rows_, process);
}

size_t HeapTracker::memory_bytes() const {
  return rows_.memory_bytes() + blocks_.memory_bytes() + pages_.memory_bytes() +
         timeline_.memory_bytes() + failures_.capacity() * 2 * sizeof(proto::Refusal);
}

}  // namespace alloctrace::model
