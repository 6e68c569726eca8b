#include "model/stack_rows.h"

#include <algorithm>

#include "abi/sampling.h"
#include "proto/uint128.h"

namespace alloctrace::model {
namespace {

bool is_idle(const Row& row) {
  return !row.unused && row.live.count == 0 && row.mapped.count == 0 && row.failed.count == 0 &&
         row.page_samples == 0 && std::ranges::max(row.marked_samples) == 0;
}

}  // namespace

RowId StackRows::find_or_add(StackId stack) {
  const auto [entry, added] = by_stack_.try_emplace(stack, rows_.size());
  if (!added) return entry->second;
  if (free_ids_.empty()) {
    rows_.emplace_back();
  } else {
    entry->second = free_ids_.back();
    free_ids_.pop_back();
  }
  rows_[entry->second] = {.peak_number = peak_number_, .stack = stack};
  return entry->second;
}

std::vector<Timeline::Band> StackRows::open_bands(uint64_t now_ns) const {
  now_ns = std::min(now_ns, frozen_ns_);
  std::vector<Timeline::Band> bands;
  for (const Row& row : rows_) {
    const __uint128_t area = row.area_until(now_ns) - row.charted_byte_nanoseconds;
    if (area != 0) bands.push_back({area, row.stack});
  }
  return bands;
}

std::vector<Timeline::Band> StackRows::close_bands(uint64_t now_ns) {
  now_ns = std::min(now_ns, frozen_ns_);
  std::vector<Timeline::Band> bands;
  bands.reserve(listed_.size());
  std::erase_if(listed_, [&](RowId id) {
    Row& row = rows_[id];
    const __uint128_t area = row.area_until(now_ns) - row.charted_byte_nanoseconds;
    row.charted_byte_nanoseconds += area;
    if (area != 0) bands.push_back({area, row.stack});
    row.is_listed = row.live.count != 0;
    return !row.is_listed;
  });
  return bands;
}

void StackRows::forget_heap() {
  frozen_ns_ = ~uint64_t{0};
  listed_.clear();
  for (Row& row : rows_) {
    row = {.peak_number = peak_number_,
           .stack = row.stack,
           .unused = row.unused,
           .mapped = row.mapped,
           .failed = row.failed,
           .page_samples = row.page_samples,
           .marked_samples = row.marked_samples};
  }
}

void StackRows::mark_growth(size_t mark) {
  for (Row& row : rows_) row.marked_samples.at(mark) = row.page_samples;
}

std::vector<StackId> StackRows::fold_idle_rows(StackId rest, const std::vector<bool>& chosen,
                                               uint64_t now_ns) {
  list_for_timeline(find_or_add(rest));
  Row& sum = rows_[find_or_add(rest)];
  update_areas(sum, now_ns);
  std::vector<StackId> folded;
  for (Row& row : rows_) {
    if (&row == &sum || !is_idle(row) || !chosen[row.stack]) continue;
    update_areas(row, now_ns);
    sum.allocated += row.allocated;
    sum.temporary += row.temporary;
    sum.peak += row.peak;
    sum.byte_nanoseconds += row.byte_nanoseconds;
    sum.block_nanoseconds += row.block_nanoseconds;
    sum.charted_byte_nanoseconds += row.charted_byte_nanoseconds;
    sum.allocated_variance += row.allocated_variance;
    folded.push_back(row.stack);
    free_ids_.push_back(by_stack_.extract(row.stack).mapped());
    row = {.unused = true};
  }
  std::erase_if(listed_, [this](RowId id) { return rows_[id].unused; });
  return folded;
}

void StackRows::close() {
  by_stack_ = {};
  rows_.shrink_to_fit();
}

void StackRows::write(uint64_t now_ns, StackId first_stack, std::optional<size_t> growth_mark,
                      const std::vector<uint32_t>& entry_of_site, const RowAmounts& pinned,
                      proto::Process& process) const {
  for (RowId id = 0; id < rows_.size(); ++id) {
    Row row = rows_[id];
    if (row.unused) continue;
    update_areas(row, now_ns);
    proto::Usage* usage = process.add_usage();
    usage->set_stack(first_stack + row.stack);
    write_amount(row.live, [&] { return usage->mutable_live(); });
    write_amount(row.peak, [&] { return usage->mutable_peak(); });
    write_amount(row.allocated, [&] { return usage->mutable_allocated(); });
    write_amount(row.temporary, [&] { return usage->mutable_temporary(); });
    write_amount(row.mapped, [&] { return usage->mutable_mapped(); });
    write_amount(row.failed, [&] { return usage->mutable_failed(); });
    write_amount({row.page_samples * kBytesPerPageSample, uint64_t{row.page_samples} * PAGE_GROUP},
                 [&] { return usage->mutable_resident(); });
    if (const auto found = pinned.find(id); found != pinned.end())
      write_amount(found->second, [&] { return usage->mutable_pinned(); });
    if (row.site < entry_of_site.size()) usage->set_outside_heap(entry_of_site[row.site]);
    if (growth_mark) {
      const int64_t samples = int64_t{row.page_samples} - row.marked_samples.at(*growth_mark);
      usage->set_grown_bytes(samples * static_cast<int64_t>(kBytesPerPageSample));
    }
    if (row.allocated.count == 0) continue;
    proto::store(row.byte_nanoseconds, usage->mutable_byte_nanoseconds());
    proto::store(row.block_nanoseconds, usage->mutable_block_nanoseconds());
    usage->set_live_variance(row.live_variance);
    usage->set_allocated_variance(row.allocated_variance);
  }
}

size_t StackRows::memory_bytes() const {
  return rows_.capacity() * sizeof(Row) + listed_.capacity() * sizeof(RowId) +
         by_stack_.capacity() * (sizeof(StackId) + sizeof(RowId) + 1);
}

}  // namespace alloctrace::model
