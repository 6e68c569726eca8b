// Why the kernel refused a request for memory.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "proto/recording.pb.h"

namespace alloctrace::report {

enum class FailureReason {
  kRlimitAs,
  kRlimitData,
  kOvercommit,
  kMaxMapCount,
  kNoGap,
  kNotMemory,
  kUndecided
};

// For the JSON report.
std::string_view reason_key(FailureReason reason);

struct Verdict {
  FailureReason reason = FailureReason::kUndecided;
  std::string sentence;
};

// With one more digit from a gibibyte up, where a request and the room for it are often close.
std::string precise_size(uint64_t bytes);

struct FreeSpace {
  uint64_t mapped_bytes = 0;
  uint64_t free_bytes = 0;
  uint64_t largest_gap_bytes = 0;
};

// Between the two addresses, as if `except` were not mapped.
FreeSpace free_space_of(const proto::Process& process, uint64_t lowest, uint64_t highest,
                        const proto::Region* except = nullptr);

// `later` is a region that is known to have been mapped after the refusal.
Verdict judge(const proto::Refusal& refusal, const proto::Process& process,
              const proto::Postmortem::Host& host, const proto::Region* later = nullptr);

}  // namespace alloctrace::report
