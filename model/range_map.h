#pragma once

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <map>
#include <utility>

#include "base/addresses.h"

namespace alloctrace::model {

// Disjoint half-open ranges of a process's addresses, each with a value.
template <class Value>
class RangeMap {
 public:
  struct Entry : AddressRange {
    Value value;
  };

  const Entry* find(RuntimeAddress address) const {
    const auto found = by_end_.upper_bound(address);
    return found != by_end_.end() && found->second.start <= address ? &found->second : nullptr;
  }

  // Calls `cut(range, bytes, pieces_left)` for each range that overlaps [start, end): `bytes` of it
  // would go and 0, 1 or 2 pieces stay. The overlap is removed if it returns true.
  template <class Cut>
  void erase_if(RuntimeAddress start, RuntimeAddress end, Cut cut) {
    auto next = by_end_.upper_bound(start);
    while (start < end && next != by_end_.end() && next->second.start < end) {
      const auto current = next++;
      Entry& range = current->second;
      const bool keeps_left = range.start < start;
      const bool keeps_right = end < range.end;
      const uint64_t bytes = std::min(end, range.end) - std::max(start, range.start);
      if (!cut(std::as_const(range), bytes, int{keeps_left} + int{keeps_right})) continue;
      if (keeps_left)
        by_end_.emplace_hint(current, start, Entry{{range.start, start}, range.value});
      if (keeps_right) {
        range.start = end;
      } else {
        by_end_.erase(current);
      }
    }
  }

  // The new range wins over whatever it overlaps.
  void assign(RuntimeAddress start, RuntimeAddress end, Value value) {
    if (start >= end) return;
    erase_if(start, end, [](const Entry&, uint64_t, int) { return true; });
    by_end_.emplace(end, Entry{{start, end}, std::move(value)});
  }

  template <class Visit>
  void for_each(Visit visit) const {
    for (const auto& [end, range] : by_end_) visit(range);
  }

  // Calls `visit(overlap, value)` for each range that overlaps `wanted`.
  template <class Visit>
  void for_each_in(AddressRange wanted, Visit visit) const {
    for (auto next = by_end_.upper_bound(wanted.start);
         next != by_end_.end() && next->second.start < wanted.end; ++next) {
      visit(wanted.intersection(next->second), next->second.value);
    }
  }

  size_t size() const { return by_end_.size(); }

 private:
  std::map<RuntimeAddress, Entry> by_end_;
};

}  // namespace alloctrace::model
