#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <optional>

#include "abi/arch.h"
#include "model/events.h"

namespace alloctrace::model {

inline RuntimeAddress address_of(BlockKey block) {
  return {block & ((uint64_t{1} << HEAP_ID_SHIFT) - 1)};
}

struct Amount {
  uint64_t bytes = 0;
  uint64_t count = 0;

  Amount& operator+=(Amount other) { return *this = {bytes + other.bytes, count + other.count}; }
  Amount& operator-=(Amount other) { return *this = {bytes - other.bytes, count - other.count}; }
};

// `add` gives the field, which stays absent for nothing.
template <class Add>
void write_amount(Amount amount, Add add) {
  if (amount.bytes == 0 && amount.count == 0) return;
  proto::Amount* to = add();
  to->set_bytes(amount.bytes);
  to->set_count(amount.count);
}

// An empty block is sampled as one byte would be.
inline double chance_of_sampling(uint64_t bytes, uint32_t sample_bytes) {
  if (sample_bytes == 0) return 1;
  return -std::expm1(-static_cast<double>(bytes == 0 ? 1 : bytes) / sample_bytes);
}

// How many blocks a sample stands for.
inline double weight_of(const Allocation& allocation) {
  if (allocation.weighted_bytes == 0) {
    return 1 / chance_of_sampling(allocation.bytes, allocation.sample_bytes);
  }
  return static_cast<double>(allocation.weighted_bytes) / static_cast<double>(allocation.bytes);
}

// A live heap block, or a sample that stands for many. There can be a hundred million of them, so
// it is packed into two words.
class Block {
 public:
  static constexpr uint32_t kMaxRows = (1 << 24) - 1;
  static constexpr uint32_t kMaxThreads = 1 << 12;

  // By whom and when it was allocated.
  struct Origin {
    uint32_t thread = 0;  // below kMaxThreads
    uint64_t time_ns = 0;
  };

  Block() = default;  // no block

  // `dither` should be spread evenly over successive blocks. It rounds the weighted figures to
  // integers without bias.
  Block(const Allocation& allocation, uint32_t row, Origin origin, uint8_t dither)
      : size_(pack_size(allocation)),
        row_(row),
        thread_(origin.thread),
        time_(pack_time(origin.time_ns)),
        dither_(dither) {}

  bool exists() const { return row_ != kMaxRows; }
  uint32_t row() const { return row_; }
  uint32_t thread() const { return thread_; }
  uint64_t bytes() const { return size_ & (is_sample() ? UINT32_MAX : kMaxBytes); }

  // Rounded down, to a millisecond or to one part in 32,768.
  uint64_t time_ns() const {
    const uint64_t shift = std::max<uint64_t>(time_ >> kTimeBits, 1) - 1;
    return (time_ - (shift << kTimeBits)) << shift << kTimeUnitBits;
  }

  // As it would be if only the chosen blocks had been counted.
  std::optional<Block> as_sample(uint32_t sample_bytes, uint8_t dither) const {
    if (is_sample() || (size_ & kIsChosen) == 0) return std::nullopt;
    return Block({.bytes = bytes(), .sample_bytes = sample_bytes}, row(), {thread(), time_ns()},
                 dither);
  }

  Amount amount() const {
    if (!is_sample()) return {bytes(), 1};
    const double nudge = (static_cast<double>(dither_) + 0.5) / 256;
    return {static_cast<uint64_t>(static_cast<double>(bytes()) * weight() + nudge),
            static_cast<uint64_t>(weight() + nudge)};
  }

  // What this sample adds to the unbiased estimate of a sum's variance.
  double variance() const {
    if (!is_sample()) return 0;
    const auto size = static_cast<double>(bytes());
    return size * size * weight() * (weight() - 1.0);
  }

 private:
  static constexpr uint64_t kMaxBytes = (uint64_t{1} << 47) - 1;
  static constexpr uint64_t kIsChosen = kMaxBytes + 1;
  static constexpr uint64_t kIsSample = uint64_t{1} << 63;
  static constexpr unsigned kTimeUnitBits = 20;
  static constexpr unsigned kTimeBits = 15;

  // A block of 4 GiB is all but sure to be sampled, so it needs no weight of its own.
  static uint64_t pack_size(const Allocation& allocation) {
    uint64_t bytes = allocation.bytes & kMaxBytes;
    const auto weight = static_cast<float>(weight_of(allocation));
    if (weight != 1) {
      if (bytes <= UINT32_MAX)
        return kIsSample | uint64_t{std::bit_cast<uint32_t>(weight)} << 32 | bytes;
      bytes =
          static_cast<uint64_t>(std::min<double>(static_cast<double>(bytes) * weight, kMaxBytes));
    }
    return bytes | (allocation.is_chosen ? kIsChosen : 0);
  }

  // A floating-point number with a 5-bit exponent.
  static uint64_t pack_time(uint64_t time_ns) {
    const uint64_t units = time_ns >> kTimeUnitBits;
    const auto shift = static_cast<uint64_t>(std::bit_width(units >> (kTimeBits + 1)));
    return (shift << kTimeBits) + (units >> shift);
  }

  bool is_sample() const { return (size_ & kIsSample) != 0; }
  // One over the chance that it was sampled.
  float weight() const {
    return std::bit_cast<float>(static_cast<uint32_t>((size_ & ~kIsSample) >> 32));
  }

  uint64_t size_ = 0;  // kIsChosen and the bytes; or kIsSample, the weight and the bytes
  uint64_t row_ : 24 = kMaxRows;
  uint64_t thread_ : 12 = 0;
  uint64_t time_ : 20 = 0;
  uint64_t dither_ : 8 = 0;
};

static_assert(sizeof(Block) == 16);

}  // namespace alloctrace::model
