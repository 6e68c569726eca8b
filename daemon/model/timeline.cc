#include "daemon/model/timeline.h"

#include <algorithm>

#include "proto/uint128.h"

namespace alloctrace::model {

Timeline::Timeline(uint64_t start_ns)
    : start_ns_(start_ns), now_ns_(start_ns), spans_{{.max_live_ns = start_ns}} {}

void Timeline::record(uint64_t time_ns, uint64_t live_bytes, uint64_t mapped_bytes) {
  advance(time_ns);
  Span& open = spans_.back();
  open.live_bytes = live_bytes;
  open.mapped_bytes = mapped_bytes;
  if (live_bytes > open.max_live_bytes) {
    open.max_live_bytes = live_bytes;
    open.max_live_ns = time_ns;
  }
}

void Timeline::advance(uint64_t time_ns) {
  for (;;) {
    Span& open = spans_.back();
    const uint64_t until = std::min(time_ns, open_span_end());
    open.byte_nanoseconds += __uint128_t{open.live_bytes} * (until - now_ns_);
    now_ns_ = until;
    if (until == time_ns) return;
    const Span next{open.live_bytes, open.mapped_bytes, open.live_bytes, now_ns_};
    if (spans_.size() == kMaxSpans) merge_neighbours();
    spans_.push_back(next);
  }
}

void Timeline::merge_neighbours() {
  for (size_t i = 0; i < spans_.size() / 2; ++i) {
    const Span& first = spans_[2 * i];
    Span both = spans_[2 * i + 1];
    both.byte_nanoseconds += first.byte_nanoseconds;
    if (first.max_live_bytes >= both.max_live_bytes) {
      both.max_live_bytes = first.max_live_bytes;
      both.max_live_ns = first.max_live_ns;
    }
    spans_[i] = both;
  }
  spans_.resize(spans_.size() / 2);
  width_ns_ *= 2;
}

void Timeline::write(uint64_t end_ns, proto::Process& process) const {
  Timeline whole = *this;
  whole.advance(end_ns);
  uint64_t span_end = start_ns_;
  for (const Span& from : whole.spans_) {
    span_end = std::min(span_end + whole.width_ns_, end_ns);
    proto::TimelineSpan* span = process.add_timeline();
    span->set_end_ns(span_end);
    span->set_live_bytes(from.live_bytes);
    span->set_mapped_bytes(from.mapped_bytes);
    span->set_max_live_bytes(from.max_live_bytes);
    span->set_max_live_ns(from.max_live_ns);
    proto::store(from.byte_nanoseconds, span->mutable_byte_nanoseconds());
  }
}

}  // namespace alloctrace::model
