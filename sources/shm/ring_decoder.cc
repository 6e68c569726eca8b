#include "sources/shm/ring_decoder.h"

#include <algorithm>
#include <bit>
#include <cstring>

namespace alloctrace::shm {
namespace {

constexpr size_t kPrefetchDistance = 16;
constexpr size_t kMaxPendingReallocs = 65536;
constexpr size_t kMaxUnfinishedStacks = 4096;
constexpr size_t kMaxUnfinishedErrors = 4096;
constexpr size_t kMaxUnfinishedBytes = size_t{16} * MAX_DESCRIPTION_BYTES;
constexpr uint64_t kMaxLostEvents = uint64_t{1} << 40;  // so that sums of them cannot overflow

uint64_t kind_of(const word_pair& record) { return record.head >> 60; }
bool has_flag(const word_pair& record, uint64_t flag) { return (record.head >> 56 & flag) != 0; }
uint32_t thread_byte_of(const word_pair& record) { return record.head >> 48 & 0xff; }
uint64_t value_of(const word_pair& record) { return record.head & RECORD_VALUE_MASK; }

static_assert(model::kThreadIdLimit == 1 << THREAD_ID_BITS);

// These two undo record_size().
uint64_t block_bytes_of(const word_pair& record) {
  const bool has_id = (record.tail & RECORD_HAS_THREAD_ID) != 0;
  return record.tail & ((has_id ? uint64_t{1} << RECORD_SIZE_BITS : RECORD_HAS_THREAD_ID) - 1);
}
uint32_t allocating_thread_of(const word_pair& record) {
  if ((record.tail & RECORD_HAS_THREAD_ID) == 0)
    return model::kThreadIdLimit | thread_byte_of(record);
  return (record.tail >> RECORD_SIZE_BITS << 8 | thread_byte_of(record)) % model::kThreadIdLimit;
}

model::Free free_of(const word_pair& record) {
  return {value_of(record), has_flag(record, RECORD_TEMPORARY), has_flag(record, RECORD_NESTED)};
}

// Whether `next` is the same thread's free of the block that `record` allocates.
bool frees_at_once(const word_pair& record, const word_pair& next) {
  return (next.head & ~record_head(0, RECORD_NESTED, 0, 0)) ==
         record_head(RECORD_FREED, RECORD_TEMPORARY, thread_byte_of(record), value_of(record));
}

}  // namespace

void RingDecoder::apply(std::span<const word_pair> records, uint64_t now_ns, model::Model& model) {
  model::RecordedHeap heap(model, image_, space_);
  for (size_t i = 0; i < records.size(); ++i) {
    const word_pair& record = records[i];
    if (i + kPrefetchDistance < records.size()) {
      const word_pair& ahead = records[i + kPrefetchDistance];
      if (kind_of(ahead) <= RECORD_REALLOC_BEGUN && value_of(ahead) != value_of(record))
        heap.prefetch(value_of(ahead));
    }
    Stack* stack = kind_of(record) == RECORD_ALLOCATED ? find_stack(record.tail >> 48) : nullptr;
    if (stack != nullptr) {
      const bool is_freed = i + 1 < records.size() && frees_at_once(record, records[i + 1]);
      const model::Allocation allocation{.block = value_of(record),
                                         .bytes = block_bytes_of(record),
                                         .is_chosen = has_flag(record, RECORD_CHOSEN)};
      if (allocation.is_chosen)
        estimated_allocations_ += 1 / model::chance_of_sampling(allocation.bytes, sample_bytes_);
      heap.record_malloc(allocating_thread_of(record), allocation, sample_bytes_, *stack, is_freed);
      if (is_freed) ++i;
    } else if (kind_of(record) == RECORD_FREED) {
      heap.record_free(thread_byte_of(record), free_of(record));
    } else if (!apply_rare(record, now_ns, heap)) {
      ++bad_records_;
    }
  }
}

bool RingDecoder::apply_rare(const word_pair& record, uint64_t now_ns, model::RecordedHeap& heap) {
  const auto thread = static_cast<uint32_t>(record.tail);
  switch (kind_of(record)) {
    case RECORD_REALLOC_BEGUN:
      if (reallocating_.size() == kMaxPendingReallocs) return false;
      reallocating_.insert(thread);
      heap.record_realloc_begin(thread, free_of(record));
      return true;
    case RECORD_REALLOC_ENDED:
      reallocating_.erase(thread);
      heap.record_realloc_end(thread, has_flag(record, RECORD_RELEASES_OLD));
      return true;
    case RECORD_REFUSED: {
      const Stack* stack = find_stack(value_of(record) & 0xffff);
      if (stack == nullptr) return false;
      heap.record_failure({proto::Refusal::CALL_HEAP, record.tail,
                           static_cast<uint32_t>(value_of(record) >> 16), memory_limits_},
                          *stack);
      return true;
    }
    case RECORD_THREAD_NAME: {
      const auto text = std::bit_cast<std::array<char, sizeof record.tail>>(record.tail);
      heap.name_thread(static_cast<uint32_t>(value_of(record)),
                       {text.data(), strnlen(text.data(), text.size())},
                       has_flag(record, RECORD_FIRST) ? 0 : text.size());
      return true;
    }
    case RECORD_KEPT_STACK: {
      const Stack* stack = expects_errors_ ? find_stack(value_of(record)) : nullptr;
      if (stack != nullptr) heap.keep_stack(static_cast<uint32_t>(record.tail), *stack);
      return stack != nullptr;
    }
    case RECORD_ERROR: return expects_errors_ && add_error_word(record, heap);
    case RECORD_FRAMES: return add_frames(record);
    case RECORD_RUNTIME_FRAME:
    case RECORD_DESCRIPTION: return add_runtime_part(record);
    case RECORD_CLOCK: heap.advance(std::min<uint64_t>(record.tail, now_ns)); return true;
    case RECORD_SYNC:
      for (Finding& finding : take_findings_(record.tail)) {
        if (const auto* mapping = std::get_if<model::CodeMapping>(&finding)) {
          space_.map(*mapping);
        } else {
          memory_limits_ = std::get<proto::Refusal::Circumstances>(std::move(finding));
        }
      }
      return true;
    default: return false;
  }
}

bool RingDecoder::add_error_word(const word_pair& record, model::RecordedHeap& heap) {
  const uint64_t number = value_of(record);
  if (error_words_.size() == kMaxUnfinishedErrors && !error_words_.contains(number)) return false;
  std::vector<uint64_t>& words = error_words_[number];
  if (thread_byte_of(record) != words.size()) return false;
  words.push_back(record.tail);
  if (words.size() < HEAP_ERROR_WORDS) return true;
  heap_error error{};
  std::memcpy(&error, words.data(), sizeof error);
  error_words_.erase(number);
  return heap.record_error(error);
}

bool RingDecoder::add_frames(const word_pair& record) {
  const uint64_t id = record.tail >> 48;
  if (id >= STACK_IDS) return false;
  if (id >= stacks_.size()) stacks_.resize(id + 1);
  Stack& stack = stacks_[id];
  if (has_flag(record, RECORD_FIRST)) {
    stack.addresses.clear();
    stack.member = nullptr;
    stack.is_whole = false;
    take_runtime_parts(id);
  } else if (stack.is_whole || stack.addresses.empty()) {
    return false;
  }
  for (const uint64_t frame : {value_of(record), uint64_t{record.tail & RECORD_VALUE_MASK}}) {
    if (frame == 0) continue;
    if (stack.addresses.size() == UNWIND_MAX_FRAMES) return false;
    stack.addresses.push_back(frame);
  }
  stack.is_whole = has_flag(record, RECORD_LAST) && !stack.addresses.empty();
  stack.end = model::to_stack_end(thread_byte_of(record));
  if (stack.is_whole) finish_stack(id);
  return !stack.addresses.empty();
}

bool RingDecoder::add_runtime_part(const word_pair& record) {
  const uint64_t id = record.tail >> 48;
  if (id >= stacks_.size() || stacks_[id].is_whole || stacks_[id].addresses.empty()) return false;
  if (runtime_parts_.size() == kMaxUnfinishedStacks && !runtime_parts_.contains(id)) return false;
  RuntimeParts& parts = runtime_parts_[id];
  if (kind_of(record) == RECORD_RUNTIME_FRAME) {
    if (parts.frames.size() == UNWIND_MAX_FRAMES) return false;
    parts.frames.push_back({.object = value_of(record),
                            .position = static_cast<uint32_t>(record.tail),
                            .version = static_cast<uint16_t>(record.tail >> 32),
                            .depth = static_cast<uint8_t>(stacks_[id].addresses.size() - 1),
                            .kind = static_cast<uint8_t>(thread_byte_of(record))});
    return true;
  }
  std::array<char, size_t{2} * RECORD_VALUE_BYTES> text{};
  std::memcpy(text.data(), &record.head, RECORD_VALUE_BYTES);
  std::memcpy(&text[RECORD_VALUE_BYTES], &record.tail, RECORD_VALUE_BYTES);
  const size_t bytes = thread_byte_of(record);
  if (bytes > text.size() || description_bytes_ > kMaxUnfinishedBytes) return false;
  if (has_flag(record, RECORD_FIRST))
    description_bytes_ -= std::exchange(parts.description, {}).size();
  parts.description.append(text.data(), bytes);
  description_bytes_ += bytes;
  if (has_flag(record, RECORD_LAST)) {
    description_bytes_ -= parts.description.size();
    runtimes_.add_description(std::exchange(parts.description, {}));
  }
  return true;
}

RingDecoder::RuntimeParts RingDecoder::take_runtime_parts(uint64_t id) {
  auto parts = runtime_parts_.extract(id);
  if (!parts) return {};
  description_bytes_ -= parts.mapped().description.size();
  return std::move(parts.mapped());
}

void RingDecoder::finish_stack(uint64_t id) {
  Stack& stack = stacks_[id];
  const model::RawStack merged =
      runtimes_.merge({stack.addresses, 1, stack.end}, take_runtime_parts(id).frames);
  if (merged.addresses.data() != stack.addresses.data())
    stack.addresses.assign(merged.addresses.begin(), merged.addresses.end());
  stack.end = merged.end;
  stack.runtime_code = merged.runtime_code != nullptr ? *merged.runtime_code : nullptr;
}

void RingDecoder::report_losses(uint64_t lost_events, model::Model& model) {
  model::RecordedHeap(model, image_, space_)
      .set_lost_events(std::min(lost_events, kMaxLostEvents) + bad_records_);
}

}  // namespace alloctrace::shm
