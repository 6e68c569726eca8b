#include "model/heap_tracker.h"

#include <algorithm>
#include <utility>

#include "model/page_occupancy.h"
#include "proto/outside_heap.h"

namespace alloctrace::model {
namespace {

constexpr size_t kFailuresKept = 128;
// 256 over the golden ratio, and odd: it visits every value, far apart.
constexpr uint8_t kDitherStep = 159;

bool has_current_heap(const proto::Process& facts) {
  return !facts.has_heap_window() ||
         facts.heap_window().state() == proto::HeapWindow::STATE_CURRENT;
}

}  // namespace

HeapTracker::HeapTracker(ImageId image, uint64_t origin_ns, uint64_t start_ns,
                         const Options& options)
    : origin_ns_(origin_ns),
      start_ns_(in_window(start_ns)),
      now_ns_(start_ns_),
      pages_(image),
      timeline_(start_ns_, options.timeline),
      groups_(options.describes_blocks ? std::make_unique<BlockGroups>() : nullptr),
      peak_ns_(start_ns_),
      follows_pages_(options.follows_pages) {}

void HeapTracker::close_spans() {
  while (now_ns_ > timeline_.open_span_end()) {
    timeline_.close_span(rows_.close_bands(timeline_.open_span_end()));
  }
}

void HeapTracker::record_malloc(uint32_t thread, const Allocation& allocation, RowId row_id) {
  dither_ += kDitherStep;
  const Block block(allocation, row_id,
                    {groups_ ? groups_->number_of(thread) : thread & 0xff, now_ns_}, dither_);
  const auto [entry, added] = blocks_.try_emplace(allocation.block, block);
  if (!added) {
    // The address is in use again, so its free was lost or was never a call.
    subtract_block(std::exchange(*entry, block), false);
  }
  Row& row = rows_[row_id];
  const Amount amount = block.amount();
  row.allocated += amount;
  row.allocated_variance += block.variance();
  if (groups_) groups_->record_malloc(block);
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
  if (groups_) groups_->add(block);
  levels_.live_bytes += amount.bytes;
  live_blocks_ += amount.count;
  if (levels_.live_bytes > peak_bytes_) {
    peak_bytes_ = levels_.live_bytes;
    blocks_at_peak_ = live_blocks_;
    peak_ns_ = now_ns_;
    rows_.record_peak();
    if (groups_) groups_->record_peak();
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
  if (groups_) groups_->subtract(block, temporary);
  levels_.live_bytes -= amount.bytes;
  live_blocks_ -= amount.count;
  timeline_.record(now_ns_, levels_);
}

void HeapTracker::record_free(uint32_t thread, const Free& freed) {
  if (const auto block = blocks_.take(freed.block)) {
    subtract_block(*block, is_temporary(*block, thread, freed));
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
    subtract_block(*block, is_temporary(*block, thread, freed));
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
  if (groups_) groups_->forget_heap();
  pages_.sites().forget_blocks();
  timeline_.forget_heap();
  frozen_bytes_ = allocations_ = peak_bytes_ = blocks_at_peak_ = 0;
  peak_ns_ = now_ns_;
}

void HeapTracker::assume_mapped(std::span<const AddressRange> extents,
                                std::optional<proto::OutsideHeap::Kind> kind) {
  has_older_memory_ |= kind == proto::OutsideHeap::KIND_OLDER;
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

void HeapTracker::record_polled_rss(const Rss& rss, uint64_t growth_bytes) {
  if (!rss_ && !polled_rss_)
    first_anonymous_bytes_ = rss.anonymous_bytes - std::min(rss.anonymous_bytes, growth_bytes);
  polled_rss_ = rss;
  anonymous_growth_ = growth_bytes;
  peak_anonymous_growth_ = std::max(peak_anonymous_growth_, growth_bytes);
  peak_anonymous_bytes_ = std::max(peak_anonymous_bytes_, growth_bytes);
}

MappingSites::HeapFacts HeapTracker::heap_facts(const proto::Process& facts,
                                                uint64_t sample_bytes) const {
  return {facts, std::max(sample_bytes, facts.sampler().sample_bytes()),
          peak_bytes_ + blocks_at_peak_ * kBlockOverheadBytes, first_anonymous_bytes_,
          peak_anonymous_bytes_};
}

std::vector<proto::OutsideHeap> HeapTracker::outside_heap(
    const proto::Process& facts, uint64_t sample_bytes,
    std::vector<uint32_t>* entry_of_site) const {
  if (!has_current_heap(facts) || peak_anonymous_bytes_ < kLeastListedBytes) return {};
  const MappingSites::HeapFacts heap = heap_facts(facts, sample_bytes);
  if (peak_anonymous_growth_ == 0) return pages_.sites().outside_heap(heap, entry_of_site);
  const uint64_t allowed = memory_for_blocks(heap.peak_block_bytes, heap.sample_bytes);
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

HeapTracker::Survey HeapTracker::survey_blocks(const proto::Process& facts,
                                               uint64_t sample_bytes) const {
  const auto for_each_live = [this](auto visit) {
    blocks_.for_each(visit);
    for (const auto& [thread, realloc] : reallocs_) {
      if (realloc.block) visit(realloc.freed.block, *realloc.block);
    }
  };
  Survey survey{BlockAges(now_ns_)};
  PageOccupancy occupancy(pages_, follows_pages_, facts);
  if (sample_bytes != 0 || facts.has_sampler()) {
    survey.pages.set_problem("its heap was sampled");
    for_each_live([&](BlockKey key, const Block& block) {
      survey.ages.add(block);
      survey.pages.set_absent_bytes(survey.pages.absent_bytes() +
                                    occupancy.absent_bytes_of(key, block.bytes()) *
                                        block.amount().count);
    });
    return survey;
  }
  for_each_live([&](BlockKey key, const Block& block) {
    survey.ages.add(block);
    occupancy.add(key, block.bytes());
  });
  if (!occupancy.finish(survey.pages)) return survey;
  survey.sampling_error_bytes = occupancy.sampling_error_bytes();
  for_each_live([&](BlockKey key, const Block& block) {
    if (const Amount share = occupancy.take_share(key, block.bytes()); share.count != 0)
      survey.pinned[block.row()] += share;
  });
  return survey;
}

void HeapTracker::write_resident_parts(uint64_t sample_bytes, const Survey& survey,
                                       proto::Process& process) const {
  if (!has_current_heap(process) || (!follows_pages_ && !polled_rss_)) return;
  proto::ResidentParts& parts = *process.mutable_resident_parts();
  if (has_older_memory_) parts.set_older_bytes(first_anonymous_bytes_);
  if (follows_pages_) {
    pages_.sites().write_parts(heap_facts(process, sample_bytes), parts);
    parts.set_heap_bytes(static_cast<uint64_t>(std::max<int64_t>(
        0, static_cast<int64_t>(parts.heap_bytes()) - survey.sampling_error_bytes)));
  } else {
    parts.set_polled_anonymous_bytes(polled_rss_->anonymous_bytes);
    parts.set_polled_file_bytes(polled_rss_->file_bytes);
  }
}

void HeapTracker::close(bool keep_regions, const proto::Process& facts, uint64_t sample_bytes) {
  if (groups_) last_survey_ = std::make_unique<Survey>(survey_blocks(facts, sample_bytes));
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
  Survey survey{BlockAges(now_ns_)};
  if (groups_) {
    survey = last_survey_ ? *last_survey_ : survey_blocks(process, options.sample_bytes);
    groups_->write(process.name(), *process.mutable_groups());
    survey.ages.write(*process.mutable_groups());
    *process.mutable_heap_pages() = std::move(survey.pages);
  }
  write_resident_parts(options.sample_bytes, survey, process);
  rows_.write(now_ns_, options.first_stack, options.growth_mark, entry_of_site, survey.pinned,
              process);
  if (options.with_regions) pages_.write_regions(options.first_stack, rows_, process);
}

size_t HeapTracker::memory_bytes() const {
  return rows_.memory_bytes() + blocks_.memory_bytes() + pages_.memory_bytes() +
         (groups_ ? groups_->memory_bytes() : 0) + timeline_.memory_bytes() +
         failures_.capacity() * 2 * sizeof(proto::Refusal);
}

}  // namespace alloctrace::model
