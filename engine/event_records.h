#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "abi/events.h"
#include "base/prefetch.h"

namespace alloctrace::engine {

// A record is laid out as in a BPF ring: one word, with its length and two flags in the low half,
// and then its event.
inline constexpr uint32_t kRecordIsBusy = 1U << 31;
inline constexpr uint32_t kRecordIsDiscarded = 1U << 30;

inline size_t words_in_record(uint32_t head) {
  return 1 + ((head & ~(kRecordIsBusy | kRecordIsDiscarded)) + 7) / 8;
}

// Each record's place depends on the one before, so a walk would wait for every cache line.
inline void prefetch_records_after(const uint64_t* record) {
  constexpr uintptr_t kDistance = 2048;
  prefetch_line(record, kDistance);
  prefetch_line(record, kDistance + kCacheLineBytes);
  prefetch_line(record, kDistance + 2 * kCacheLineBytes);
}

// Events as they lay in the ring, in its order.
struct EventRecords {
  // The next event, or null. It is as long as its type, and its depth, say.
  const event_header* next() {
    while (position < words.size()) {
      const uint64_t* record = &words[position];
      prefetch_records_after(record);
      const auto head = static_cast<uint32_t>(*record);
      position += words_in_record(head);
      if ((head & kRecordIsDiscarded) == 0)
        return reinterpret_cast<const event_header*>(record + 1);
    }
    return nullptr;
  }

  size_t bytes() const { return words.size() * sizeof(uint64_t); }

  std::vector<uint64_t> words;
  size_t position = 0;
};

}  // namespace alloctrace::engine
