#include "proto/stack_folding.h"

#include <algorithm>
#include <array>
#include <span>
#include <vector>

#include "proto/memory_error.h"
#include "proto/recording_file.h"
#include "proto/uint128.h"

namespace alloctrace::proto {
namespace {

constexpr size_t kViews = 11;

std::array<double, kViews> figures_in(const Usage& usage) {
  const auto as_double = [](auto... figures) {
    return std::array{static_cast<double>(figures)...};
  };
  return as_double(usage.live().bytes(), usage.peak().bytes(), usage.allocated().bytes(),
                   usage.allocated().count(), usage.temporary().count(),
                   load(usage.byte_nanoseconds()), usage.mapped().bytes(), usage.resident().bytes(),
                   usage.failed().count(), usage.pinned().bytes(),
                   usage.definitely_lost().bytes() + usage.indirectly_lost().bytes());
}

// For each stack, its largest share of any view.
std::vector<double> find_shares(const Recording& recording) {
  std::array<double, kViews> totals{};
  for (const Process& process : recording.processes()) {
    for (const Usage& usage : process.usage())
      std::ranges::transform(totals, figures_in(usage), totals.begin(), std::plus());
  }
  std::vector<double> shares(recording.stacks_size());
  for (const Process& process : recording.processes()) {
    for (const Usage& usage : process.usage()) {
      const auto figures = figures_in(usage);
      double& share = shares[usage.stack()];
      for (size_t view = 0; view < kViews; ++view)
        share = std::max(share, figures.at(view) / std::max(totals.at(view), 1.0));
    }
    for (const Refusal& refusal : process.refusals()) shares[refusal.stack()] = 1;
    for (const Region& region : process.regions()) shares[region.stack()] = 1;
    for (const MemoryError& error : process.error_check().errors()) {
      for (const uint32_t stack : stacks_of(error)) shares[stack] = 1;
    }
  }
  return shares;
}

void add_usage(const Usage& part, Usage& sum) {
  const auto* reflection = Usage::GetReflection();
  const auto* fields = Usage::descriptor();
  for (int i = 0; i < fields->field_count(); ++i) {
    const auto* field = fields->field(i);
    if (field->message_type() != Amount::descriptor() || !reflection->HasField(part, field))
      continue;
    const auto& from = static_cast<const Amount&>(reflection->GetMessage(part, field));
    auto& to = static_cast<Amount&>(*reflection->MutableMessage(&sum, field));
    to.set_bytes(to.bytes() + std::min(from.bytes(), UINT64_MAX - to.bytes()));
    to.set_count(to.count() + from.count());
  }
  store(load(sum.byte_nanoseconds()) + load(part.byte_nanoseconds()),
        sum.mutable_byte_nanoseconds());
  store(load(sum.block_nanoseconds()) + load(part.block_nanoseconds()),
        sum.mutable_block_nanoseconds());
  sum.set_live_variance(sum.live_variance() + part.live_variance());
  sum.set_allocated_variance(sum.allocated_variance() + part.allocated_variance());
  sum.set_grown_bytes(sum.grown_bytes() + part.grown_bytes());
}

void fold_rows(const std::vector<bool>& is_folded, uint32_t rest, Process& process) {
  Usage sum;
  sum.set_stack(rest);
  auto& rows = *process.mutable_usage();
  const auto kept_end = std::remove_if(rows.begin(), rows.end(), [&](const Usage& usage) {
    if (is_folded[usage.stack()]) add_usage(usage, sum);
    return is_folded[usage.stack()];
  });
  if (kept_end == rows.end()) return;
  rows.erase(kept_end, rows.end());
  *rows.Add() = sum;
  for (TimelineSpan& span : *process.mutable_timeline()) {
    auto& bands = *span.mutable_bands();
    bands.erase(std::remove_if(bands.begin(), bands.end(),
                               [&](const auto& band) { return is_folded[band.stack()]; }),
                bands.end());
  }
}

}  // namespace

// A folded stack keeps its number and loses its frames, so no index changes.
bool fold_smallest_stacks(Recording& recording) {
  const std::vector<double> shares = find_shares(recording);
  std::vector<bool> is_folded(shares.size());
  std::vector<uint32_t> candidates;
  for (uint32_t stack = 0; stack < shares.size(); ++stack) {
    is_folded[stack] = recording.stacks(static_cast<int>(stack)).end() == Stack::END_TABLE_FULL;
    if (!is_folded[stack] && shares[stack] < 1) candidates.push_back(stack);
  }
  if (candidates.size() < 2) return false;
  const auto middle = candidates.begin() + std::ssize(candidates) / 2;
  std::ranges::nth_element(candidates, middle, {}, [&](uint32_t stack) { return shares[stack]; });
  for (const uint32_t stack : std::span(candidates.begin(), middle)) {
    is_folded[stack] = true;
    Stack& folded = *recording.mutable_stacks(static_cast<int>(stack)) = Stack();
    folded.set_end(Stack::END_TABLE_FULL);
  }
  for (Process& process : *recording.mutable_processes())
    fold_rows(is_folded, candidates[0], process);
  return true;
}

Result<std::string> encode_folding_if_needed(Recording& recording) {
  Result<std::string> bytes = encode_recording(recording);
  while (!bytes && bytes.error().kind == ErrorKind::kLimit && fold_smallest_stacks(recording))
    bytes = encode_recording(recording);
  return bytes;
}

}  // namespace alloctrace::proto
