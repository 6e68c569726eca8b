#include "daemon/model/ledger.h"

#include <algorithm>
#include <limits>

#include "proto/uint128.h"

namespace alloctrace::model {
namespace {

constexpr uint64_t kLargest = std::numeric_limits<uint64_t>::max();

template <class Add>
void write_amount(Amount amount, Add add) {
  if (amount.bytes == 0 && amount.count == 0) return;
  proto::Amount* to = add();
  to->set_bytes(amount.bytes);
  to->set_count(amount.count);
}

uint64_t since(uint64_t origin_ns, uint64_t time_ns) {
  return time_ns > origin_ns ? time_ns - origin_ns : 0;
}

}  // namespace

Ledger::Ledger(uint64_t origin_ns, uint64_t start_ns)
    : origin_ns_(origin_ns),
      start_ns_(since(origin_ns, start_ns)),
      now_ns_(start_ns_),
      timeline_(start_ns_),
      peak_ns_(start_ns_) {}

void Ledger::advance(uint64_t time_ns) { now_ns_ = std::max(now_ns_, since(origin_ns_, time_ns)); }

uint32_t Ledger::row_index(StackId stack) {
  const auto [entry, added] = row_of_stack_.try_emplace(stack, rows_.size());
  if (added) rows_.push_back({.stack = stack, .peak_number = peak_number_});
  return entry->second;
}

// Brings a row up to now; it must precede any change to `live`. Copying every row at each new peak
// would be quadratic, so a row saves its share of the peak only when it first changes afterwards.
void Ledger::settle(Row& row) const {
  if (row.peak_number != peak_number_) {
    row.peak = row.live;
    row.peak_number = peak_number_;
  }
  const uint64_t held_ns = now_ns_ - row.changed_ns;
  row.byte_nanoseconds += __uint128_t{row.live.bytes} * held_ns;
  row.block_nanoseconds += __uint128_t{row.live.count} * held_ns;
  row.changed_ns = now_ns_;
}

void Ledger::allocate(uint32_t thread, const Allocation& allocation, StackId stack) {
  dither_ += 159;  // 256 over the golden ratio, and odd: it visits every value, far apart
  const Block block(allocation, row_index(stack), thread, dither_);
  const auto [entry, added] = blocks_.try_emplace(allocation.block, block);
  if (!added) {
    // The address is in use again, so its free was lost or was never a call.
    retire(entry->second, false);
    entry->second = block;
  }

  Row& row = rows_[block.row()];
  const Amount amount = block.amount();
  const double variance = block.variance();
  settle(row);
  row.live += amount;
  row.allocated += amount;
  row.live_variance += variance;
  row.allocated_variance += variance;
  allocations_ += amount.count;
  live_bytes_ += amount.bytes;
  if (live_bytes_ > peak_bytes_) {
    peak_bytes_ = live_bytes_;
    peak_ns_ = now_ns_;
    ++peak_number_;
  }
  note_totals();
}

std::optional<Block> Ledger::take_block(const Release& release) {
  const auto found = blocks_.find(release.block);
  if (found == blocks_.end()) return std::nullopt;
  const Block block = found->second;
  blocks_.erase(found);
  return block;
}

void Ledger::retire(const Block& block, bool temporary) {
  Row& row = rows_[block.row()];
  const Amount amount = block.amount();
  settle(row);
  row.live -= amount;
  if (temporary) row.temporary += amount;
  row.live_variance = row.live.count == 0 ? 0 : std::max(0.0, row.live_variance - block.variance());
  live_bytes_ -= amount.bytes;
  note_totals();
}

void Ledger::release(uint32_t thread, const Release& release) {
  if (const auto block = take_block(release)) {
    retire(*block, release.latest_of_thread && block->may_belong_to(thread));
  } else if (!release.echo) {
    ++unmatched_frees_;
  }
}

void Ledger::begin_resize(uint32_t thread, const Release& release) {
  end_resize(thread, false);  // one whose outcome never came
  resizes_[thread] = {release, take_block(release)};
}

void Ledger::end_resize(uint32_t thread, bool released) {
  const auto found = resizes_.find(thread);
  if (found == resizes_.end()) return;
  const auto [release, block] = found->second;
  resizes_.erase(found);
  if (!block) {
    if (released) ++unmatched_frees_;
  } else if (released) {
    retire(*block, release.latest_of_thread && block->may_belong_to(thread));
  } else if (!blocks_.try_emplace(release.block, *block).second) {
    retire(*block, false);
  }
}

void Ledger::unmap(RuntimeAddress start, uint64_t bytes, uint64_t made_before_ns) {
  mappings_.erase_if(start, start + bytes, [&](const auto& range, uint64_t cut, int pieces_left) {
    if (range.value.made_ns > made_before_ns) return false;
    Amount& mapped = rows_[range.value.row].mapped;
    mapped -= {cut, 1};
    mapped.count += static_cast<uint64_t>(pieces_left);
    mapped_bytes_ -= cut;
    return true;
  });
}

void Ledger::remap(const Remapping& remapping, StackId stack) {
  // The event is sent when the call returns. By then another thread may have been given the range
  // and have reported it; that mapping is younger than this call.
  unmap(remapping.old_start, remapping.old_bytes, since(origin_ns_, remapping.began_ns));
  if (remapping.bytes != 0) {
    unmap(remapping.start, remapping.bytes, kLargest);
    const uint32_t row = row_index(stack);
    mappings_.assign(remapping.start, remapping.start + remapping.bytes, {row, now_ns_});
    rows_[row].mapped += {remapping.bytes, 1};
    mapped_bytes_ += remapping.bytes;
  }
  note_totals();
}

void Ledger::refuse(const Refusal& refusal, StackId stack) {
  Amount& failed = rows_[row_index(stack)].failed;
  failed += {std::min(refusal.bytes, kLargest - failed.bytes), 1};
  if (refusals_.size() == kRefusalsKept) refusals_.pop_front();
  proto::Refusal& kept = refusals_.emplace_back();
  kept.set_time_ns(now_ns_);
  kept.set_stack(stack);
  kept.set_bytes(refusal.bytes);
  kept.set_call(refusal.call);
  kept.set_error_number(refusal.error_number);
}

void Ledger::close() {
  blocks_ = {};
  resizes_ = {};
  row_of_stack_ = {};
  mappings_ = {};
  rows_.shrink_to_fit();
}

void Ledger::write(proto::Process& process) const {
  process.set_start_ns(start_ns_);
  process.set_end_ns(now_ns_);
  process.set_peak_ns(peak_ns_);
  process.set_unmatched_frees(unmatched_frees_);
  process.mutable_refusals()->Add(refusals_.begin(), refusals_.end());
  timeline_.write(now_ns_, process);
  for (Row row : rows_) {
    settle(row);
    proto::Usage* usage = process.add_usage();
    usage->set_stack(row.stack);
    write_amount(row.live, [&] { return usage->mutable_live(); });
    write_amount(row.peak, [&] { return usage->mutable_peak(); });
    write_amount(row.allocated, [&] { return usage->mutable_allocated(); });
    write_amount(row.temporary, [&] { return usage->mutable_temporary(); });
    write_amount(row.mapped, [&] { return usage->mutable_mapped(); });
    write_amount(row.failed, [&] { return usage->mutable_failed(); });
    if (row.allocated.count == 0) continue;
    proto::store(row.byte_nanoseconds, usage->mutable_byte_nanoseconds());
    proto::store(row.block_nanoseconds, usage->mutable_block_nanoseconds());
    usage->set_live_variance(row.live_variance);
    usage->set_allocated_variance(row.allocated_variance);
  }
}

}  // namespace alloctrace::model
