#pragma once

#include <cmath>
#include <cstdint>
#include <optional>

#include "model/events.h"

namespace alloctrace::model {

struct Amount {
  uint64_t bytes = 0;
  uint64_t count = 0;

  Amount& operator+=(Amount other) { return *this = {bytes + other.bytes, count + other.count}; }
  Amount& operator-=(Amount other) { return *this = {bytes - other.bytes, count - other.count}; }
};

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

// A live heap block, or a sample that stands for many. There can be a hundred million of them.
class Block {
 public:
  Block() = default;  // no block

  // `dither` should be spread evenly over successive blocks. It rounds the weighted figures to
  // integers without bias.
  Block(const Allocation& allocation, uint32_t row, uint32_t thread, uint8_t dither)
      : bytes_(allocation.bytes),
        is_chosen_(allocation.is_chosen),
        thread_(thread),
        dither_(dither),
        row_(row) {
    weight_ = static_cast<float>(weight_of(allocation));
  }

  bool exists() const { return row_ != kNoRow; }
  uint32_t row() const { return row_; }
  bool may_belong_to(uint32_t thread) const { return thread_ == (thread & 0xff); }

  // As it would be if only the chosen blocks had been counted.
  std::optional<Block> as_sample(uint32_t sample_bytes, uint8_t dither) const {
    if (is_chosen_ == 0) return std::nullopt;
    return Block({.bytes = bytes_, .sample_bytes = sample_bytes}, row_, thread_, dither);
  }

  Amount amount() const {
    if (weight_ == 1) return {bytes_, 1};
    const double nudge = (dither_ + 0.5) / 256;
    return {static_cast<uint64_t>(static_cast<double>(bytes_) * weight_ + nudge),
            static_cast<uint64_t>(weight_ + nudge)};
  }

  // What this sample adds to the unbiased estimate of a sum's variance.
  double variance() const {
    const auto bytes = static_cast<double>(bytes_);
    return bytes * bytes * weight_ * (weight_ - 1.0);
  }

 private:
  static constexpr uint32_t kNoRow = ~uint32_t{0};

  uint64_t bytes_ : 47 = 0;
  uint64_t is_chosen_ : 1 = 0;
  uint64_t thread_ : 8 = 0;
  uint64_t dither_ : 8 = 0;
  uint32_t row_ = kNoRow;
  float weight_ = 1;  // one over the chance that it was sampled
};

}  // namespace alloctrace::model
