#include "api/live_heap.h"

#include <algorithm>

#include "base/units.h"

namespace alloctrace::api {
namespace {

// Less is what every process has in its libraries' data and its stack.
bool is_large_part(uint64_t bytes, uint64_t anonymous_bytes) {
  return bytes >= uint64_t{4} << 20 && bytes >= anonymous_bytes / 5;
}

}  // namespace

bool lacks_memory(const proto::WatchedProcess& process) {
  return process.heap_partial() || is_large_part(process.unseen_bytes(), process.anonymous_bytes());
}

LiveHeap& LiveHeap::add(const proto::WatchedProcess& process) {
  const uint64_t anonymous = process.anonymous_bytes();
  anonymous_bytes_ += anonymous;
  below_bytes_ += process.has_live_heap_below_bytes() ? process.live_heap_below_bytes() : anonymous;
  if (!process.has_live_heap_bytes()) return *this;
  is_followed_ = true;
  bytes_ += process.live_heap_bytes();
  if (!process.heap_partial())
    covered_bytes_ += anonymous - std::min(anonymous, process.unseen_bytes());
  return *this;
}

bool LiveHeap::is_partial() const {
  return is_large_part(anonymous_bytes_ - covered_bytes_, anonymous_bytes_);
}

std::optional<uint64_t> LiveHeap::bytes() const {
  return bytes_ != 0 ? std::optional(bytes_) : std::nullopt;
}

std::optional<uint64_t> LiveHeap::below_bytes() const {
  if (!is_followed_ || bytes_ != 0 || is_partial()) return {};
  return below_bytes_;
}

std::string LiveHeap::text() const {
  if (!is_followed_) return "-";
  if (bytes_ != 0) return (is_partial() ? "> " : "") + format_bytes(bytes_);
  return is_partial() ? "unknown" : "< " + format_bytes(below_bytes_);
}

}  // namespace alloctrace::api
