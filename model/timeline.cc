#include "model/timeline.h"

#include <algorithm>

#include "proto/uint128.h"

namespace alloctrace::model {

Timeline::Timeline(uint64_t start_ns, const TimelineShape& shape)
    : shape_(shape),
      start_ns_(start_ns),
      now_ns_(start_ns),
      width_ns_(shape.first_width_ns),
      spans_{{.max_live_ns = start_ns}} {}

std::vector<Timeline::Band> Timeline::largest(std::vector<Band> bands) const {
  const auto last = bands.begin() + static_cast<ptrdiff_t>(std::min(bands.size(), shape_.bands));
  std::partial_sort(bands.begin(), last, bands.end(), [](const Band& a, const Band& b) {
    return a.byte_nanoseconds != b.byte_nanoseconds ? a.byte_nanoseconds > b.byte_nanoseconds
                                                    : a.stack < b.stack;
  });
  return {bands.begin(), last};
}

void Timeline::close_span(std::vector<Band> bands) {
  const Levels levels = spans_.back().levels;
  record(open_span_end(), levels);
  spans_.back().bands = largest(std::move(bands));
  if (spans_.size() == shape_.spans) merge_neighbours();
  spans_.push_back({levels, levels.live_bytes, now_ns_});
}

void Timeline::merge_neighbours() {
  for (size_t i = 0; i < spans_.size() / 2; ++i) {
    const Span first = std::move(spans_[2 * i]);
    Span both = std::move(spans_[2 * i + 1]);
    both.byte_nanoseconds += first.byte_nanoseconds;
    if (first.max_live_bytes >= both.max_live_bytes) {
      both.max_live_bytes = first.max_live_bytes;
      both.max_live_ns = first.max_live_ns;
    }
    for (const Band& band : first.bands) {
      const auto same = std::ranges::find(both.bands, band.stack, &Band::stack);
      if (same == both.bands.end()) {
        both.bands.push_back(band);
      } else {
        same->byte_nanoseconds += band.byte_nanoseconds;
      }
    }
    both.bands = largest(std::move(both.bands));
    spans_[i] = std::move(both);
  }
  spans_.resize(spans_.size() / 2);
  width_ns_ *= 2;
}

void Timeline::forget_heap() {
  for (Span& span : spans_) {
    span.levels.live_bytes = 0;
    span = {.levels = span.levels, .max_live_ns = span.max_live_ns};
  }
}

void Timeline::forget_bands(const std::vector<bool>& by_stack) {
  for (Span& span : spans_) {
    std::erase_if(span.bands, [&](const Band& band) { return by_stack[band.stack]; });
  }
}

void Timeline::write(uint64_t end_ns, std::vector<Band> open_bands, StackId first_stack,
                     proto::Process& process) const {
  Span open = spans_.back();
  open.byte_nanoseconds += __uint128_t{open.levels.live_bytes} * (end_ns - now_ns_);
  open.bands = largest(std::move(open_bands));
  for (size_t i = 0; i < spans_.size(); ++i) {
    const Span& from = i + 1 == spans_.size() ? open : spans_[i];
    proto::TimelineSpan* span = process.add_timeline();
    span->set_end_ns(std::min(start_ns_ + (i + 1) * width_ns_, end_ns));
    span->set_live_bytes(from.levels.live_bytes);
    span->set_mapped_bytes(from.levels.mapped_bytes);
    span->set_resident_bytes(from.levels.resident_bytes);
    span->set_max_live_bytes(from.max_live_bytes);
    span->set_max_live_ns(from.max_live_ns);
    proto::store(from.byte_nanoseconds, span->mutable_byte_nanoseconds());
    for (const Band& band : from.bands) {
      proto::TimelineSpan::Band* written = span->add_bands();
      written->set_stack(first_stack + band.stack);
      proto::store(band.byte_nanoseconds, written->mutable_byte_nanoseconds());
    }
  }
}

size_t Timeline::memory_bytes() const {
  return spans_.capacity() * sizeof(Span) +
         spans_.size() * spans_.front().bands.size() * sizeof(Band);
}

}  // namespace alloctrace::model
