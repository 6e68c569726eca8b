#include "model/block_groups.h"

#include <algorithm>

#include "base/text.h"

namespace alloctrace::model {

void BlockGroups::find_or_add(uint32_t thread) {
  last_thread_ = thread;
  last_number_ = 0;
  if (const auto found = numbers_.find(thread); found != numbers_.end()) {
    last_number_ = found->second;
  } else if (thread != 0 && thread < kThreadIdLimit && threads_.size() < Block::kMaxThreads) {
    last_number_ = numbers_[thread] = static_cast<uint32_t>(threads_.size());
    threads_.push_back({.id = thread});
  }
}

void BlockGroups::name_thread(uint32_t thread, std::string_view text, size_t offset) {
  const uint32_t number = number_of(thread);
  if (number == 0) return;
  std::string& name = threads_[number].name;
  name = name.substr(0, offset).append(text);
}

void BlockGroups::forget_heap() {
  for (Thread& thread : threads_) thread.figures = {};
  sizes_.clear();
}

void BlockGroups::write(Figures figures, proto::Usage& usage) const {
  save_peak(figures);
  figures.allocated += figures.freed_at_once;
  figures.temporary += figures.freed_at_once;
  write_amount(figures.live, [&] { return usage.mutable_live(); });
  write_amount(figures.peak, [&] { return usage.mutable_peak(); });
  write_amount(figures.allocated, [&] { return usage.mutable_allocated(); });
  write_amount(figures.temporary, [&] { return usage.mutable_temporary(); });
  if (figures.live.count != 0) usage.set_live_variance(std::max(0.0, figures.live_variance));
  usage.set_allocated_variance(figures.allocated_variance);
}

void BlockGroups::write(const std::string& process_name, proto::BlockGroups& groups) const {
  for (const Thread& thread : threads_) {
    if (thread.figures.is_empty()) continue;
    proto::BlockGroup& group = *groups.add_threads();
    write(thread.figures, *group.mutable_usage());
    group.set_thread_id(thread.id);
    if (thread.id != 0)
      group.set_thread_name(thread.name.empty() ? process_name : printable(thread.name));
  }
  for (size_t bits = 0; bits < sizes_.size(); ++bits) {
    if (sizes_[bits].is_empty()) continue;
    proto::BlockGroup& group = *groups.add_sizes();
    write(sizes_[bits], *group.mutable_usage());
    group.set_least((uint64_t{1} << bits) / 2);
    group.set_most((uint64_t{1} << bits) - 1);
  }
}

size_t BlockGroups::memory_bytes() const {
  return threads_.capacity() * sizeof(Thread) + sizes_.capacity() * sizeof(Figures) +
         numbers_.capacity() * (2 * sizeof(uint32_t) + 1);
}

void BlockAges::add(const Block& block) {
  const uint64_t age_ns = now_ns_ - std::min(now_ns_, block.time_ns());
  const auto index = static_cast<size_t>(
      std::ranges::count_if(kLeastNs, [&](uint64_t least) { return least <= age_ns; }) - 1);
  live_.at(index) += block.amount();
  variances_.at(index) += block.variance();
}

void BlockAges::write(proto::BlockGroups& groups) const {
  for (size_t index = 0; index < live_.size(); ++index) {
    if (live_.at(index).count == 0) continue;
    proto::BlockGroup& group = *groups.add_ages();
    write_amount(live_.at(index), [&] { return group.mutable_usage()->mutable_live(); });
    group.mutable_usage()->set_live_variance(variances_.at(index));
    group.set_least(kLeastNs.at(index));
    if (index + 1 < kLeastNs.size()) group.set_most(kLeastNs.at(index + 1) - 1);
  }
}

}  // namespace alloctrace::model
