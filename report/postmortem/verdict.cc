#include "report/postmortem/verdict.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <optional>

#include "base/addresses.h"
#include "base/units.h"

namespace alloctrace::report {
namespace {

using proto::Refusal;

constexpr uint64_t kMebibyte = uint64_t{1} << 20;

uint64_t left_of(uint64_t limit, uint64_t used) { return limit - std::min(limit, used); }

// Each test says whether that limit alone would refuse `needed` bytes.
class Evidence {
 public:
  Evidence(const Refusal& refusal, const proto::Process& process,
           const proto::Postmortem::Host& host, const proto::Region* later)
      : refusal_(refusal),
        at_failure_(refusal.circumstances()),
        host_(host),
        has_ended_(process.fate() != proto::Process::FATE_RUNNING),
        space_(
            free_space_of(process, host.lowest_address(), at_failure_.highest_address(), later)) {}

  // In the order in which the kernel makes its checks, where that matters.
  std::optional<Verdict> first_limit(uint64_t needed) const {
    for (const auto test : {&Evidence::map_count, &Evidence::address_space, &Evidence::gap,
                            &Evidence::data, &Evidence::overcommit}) {
      if (auto verdict = (this->*test)(needed)) return verdict;
    }
    return {};
  }

  std::optional<Verdict> map_count(uint64_t) const {
    // mremap wants room to split a mapping in three, and mprotect for one more.
    uint64_t spare = refusal_.call() == Refusal::CALL_MREMAP ? 4 : 0;
    if (!takes_addresses()) spare = 1;
    if (host_.max_map_count() == 0 || at_failure_.mappings() + spare <= host_.max_map_count())
      return {};
    return Verdict{
        FailureReason::kMaxMapCount,
        fmt::format("vm.max_map_count is {}, and the process had {} mappings.",
                    format_count(host_.max_map_count()), format_count(at_failure_.mappings()))};
  }

  std::string doubts() const {
    std::string text = "no recorded limit was in the way";
    if (refusal_.call() == Refusal::CALL_BRK) {
      text += ", but brk also fails when another mapping follows the heap";
    } else if (!takes_addresses()) {
      text += ", but mprotect also fails when a part of its range is not mapped";
    } else if (!map_is_current()) {
      text += fmt::format(
          ", and the map of the address space ({}) is not of that moment ({}), so its gaps are "
          "unknown",
          precise_size(space_.mapped_bytes), precise_size(at_failure_.address_space_bytes()));
    } else {
      // The size of a 64-bit process's largest gap would tell where its program was loaded.
      constexpr uint64_t kVastBytes = uint64_t{1} << 40;
      text += fmt::format(", and a gap of {}{} was free",
                          space_.largest_gap_bytes > kVastBytes ? "more than " : "",
                          precise_size(std::min(space_.largest_gap_bytes, kVastBytes)));
    }
    if (host_.overcommit_mode() == 2) {
      text += "; overcommit is strict (mode 2), and other processes may have held more then";
    }
    return text;
  }

 private:
  std::string size() const { return precise_size(refusal_.bytes()); }
  bool takes_addresses() const { return refusal_.call() != Refusal::CALL_MPROTECT; }

  std::optional<Verdict> address_space(uint64_t needed) const {
    const uint64_t left =
        left_of(at_failure_.address_space_limit(), at_failure_.address_space_bytes());
    if (!takes_addresses() || at_failure_.address_space_limit() == UINT64_MAX || needed <= left)
      return {};
    return Verdict{
        FailureReason::kRlimitAs,
        fmt::format("RLIMIT_AS is {} and {} was mapped, which left {} for a request of {}.",
                    precise_size(at_failure_.address_space_limit()),
                    precise_size(at_failure_.address_space_bytes()), precise_size(left), size())};
  }

  std::optional<Verdict> data(uint64_t needed) const {
    const uint64_t left = left_of(at_failure_.data_limit(), at_failure_.data_bytes());
    if (at_failure_.data_limit() == UINT64_MAX || needed <= left) return {};
    return Verdict{
        FailureReason::kRlimitData,
        fmt::format("RLIMIT_DATA is {} and {} was private and writable, which left {} for "
                    "a request of {}.",
                    precise_size(at_failure_.data_limit()), precise_size(at_failure_.data_bytes()),
                    precise_size(left), size())};
  }

  // The stack grows without a call, and a dying process maps a little to report its failure.
  uint64_t map_error() const {
    const auto [less, more] = std::minmax({space_.mapped_bytes, at_failure_.address_space_bytes()});
    return more - less;
  }
  bool map_is_current() const {
    return space_.mapped_bytes != 0 && map_error() <= std::max(kMebibyte, refusal_.bytes() / 16);
  }

  std::optional<Verdict> gap(uint64_t needed) const {
    if (!takes_addresses() || at_failure_.highest_address() == 0) return {};
    const uint64_t free = left_of(left_of(at_failure_.highest_address(), host_.lowest_address()),
                                  at_failure_.address_space_bytes());
    // What was mapped since may have been cut from the gap.
    const uint64_t gap_then =
        space_.largest_gap_bytes + left_of(space_.mapped_bytes, at_failure_.address_space_bytes());
    if (map_is_current() && gap_then < needed) {
      return Verdict{
          FailureReason::kNoGap,
          fmt::format("No free gap was large enough for {}: the largest was {}, of {} free "
                      "in all.",
                      size(), precise_size(space_.largest_gap_bytes), precise_size(free))};
    }
    if (needed <= free) return {};
    return Verdict{FailureReason::kNoGap,
                   fmt::format("No free gap was large enough for {}: only {} was free in all.",
                               size(), precise_size(free))};
  }

  std::optional<Verdict> overcommit(uint64_t needed) const {
    if (host_.memory_bytes() == 0) return {};
    const uint64_t backing = host_.memory_bytes() + host_.swap_bytes();
    if (host_.overcommit_mode() == 0 && needed > backing) {
      return Verdict{
          FailureReason::kOvercommit,
          fmt::format("Overcommit (mode 0) refuses a request of {}, which is more than the "
                      "{} of RAM and swap.",
                      size(), precise_size(backing))};
    }
    if (host_.overcommit_mode() != 2) return {};
    // The host's figure is from after the process's end. The kernel holds back 8 MiB for root, and
    // 3% of the process's size, up to 128 MiB.
    const uint64_t committed =
        host_.committed_bytes() + (has_ended_ ? at_failure_.data_bytes() : 0);
    const uint64_t reserve =
        8 * kMebibyte + std::min(at_failure_.address_space_bytes() / 32, 128 * kMebibyte);
    if (needed <= left_of(host_.commit_limit_bytes(), committed + reserve)) return {};
    return Verdict{
        FailureReason::kOvercommit,
        fmt::format("Strict overcommit (mode 2) allows {}, and about {} was committed, "
                    "which left no room for {}.",
                    precise_size(host_.commit_limit_bytes()), precise_size(committed), size())};
  }

  const Refusal& refusal_;
  const Refusal::Circumstances& at_failure_;
  const proto::Postmortem::Host& host_;
  bool has_ended_;
  FreeSpace space_;
};

Verdict undecided_because(std::string_view doubts) {
  return {FailureReason::kUndecided, fmt::format("The evidence does not decide: {}.", doubts)};
}

Verdict judge_other_error(uint32_t error) {
  if (error == EAGAIN) {
    return undecided_because("EAGAIN usually means that locked memory would pass RLIMIT_MEMLOCK");
  }
  const char* meaning = strerrordesc_np(static_cast<int>(error));
  return {FailureReason::kNotMemory, fmt::format("It was not refused for want of memory: {}.",
                                                 meaning != nullptr ? meaning : "unknown error")};
}

}  // namespace

std::string_view reason_key(FailureReason reason) {
  constexpr std::array kKeys{"rlimit_as", "rlimit_data", "overcommit", "max_map_count",
                             "no_gap",    "not_memory",  "undecided"};
  return kKeys.at(static_cast<size_t>(reason));
}

std::string precise_size(uint64_t bytes) {
  const double gibibytes = static_cast<double>(bytes) / 0x1p30;
  return gibibytes >= 1 && gibibytes < 100 ? fmt::format("{:.2f} GiB", gibibytes)
                                           : format_bytes(bytes);
}

FreeSpace free_space_of(const proto::Process& process, uint64_t lowest, uint64_t highest,
                        const proto::Region* except) {
  FreeSpace space;
  uint64_t position = lowest;
  const auto add_gap_up_to = [&](uint64_t address) {
    const uint64_t gap = left_of(std::min(address, highest), position);
    space.free_bytes += gap;
    space.largest_gap_bytes = std::max(space.largest_gap_bytes, gap);
  };
  for (const proto::Region& region : process.regions()) {
    if (&region == except || region.start() >= highest) continue;
    add_gap_up_to(region.start());
    space.mapped_bytes += left_of(region.end(), region.start());
    position = std::max(position, region.end());
  }
  add_gap_up_to(highest);
  return space;
}

Verdict judge(const Refusal& refusal, const proto::Process& process,
              const proto::Postmortem::Host& host, const proto::Region* later) {
  if (refusal.error_number() != 0 && refusal.error_number() != ENOMEM) {
    return judge_other_error(refusal.error_number());
  }
  if (refusal.bytes() > uint64_t{1} << 62) {
    return {FailureReason::kNoGap,
            "No address space is that large: the size was probably negative, or overflowed."};
  }
  if (!refusal.has_circumstances()) {
    return undecided_because("the process's limits at that moment were not recorded");
  }
  const Evidence evidence(refusal, process, host, later);
  const uint64_t pages = round_up_to_page(refusal.bytes());
  if (refusal.call() == Refusal::CALL_MREMAP) {
    if (auto verdict = evidence.map_count(pages)) return *verdict;
    const auto suspect = evidence.first_limit(pages);
    if (!suspect) return undecided_because(evidence.doubts());
    return undecided_because(
        fmt::format("only what mremap adds counts, and the old size is not known. As for the new "
                    "size: {}",
                    suspect->sentence.substr(0, suspect->sentence.size() - 1)));
  }
  if (auto verdict = evidence.first_limit(pages)) return *verdict;
  if (refusal.call() == Refusal::CALL_HEAP) {
    if (auto verdict = evidence.first_limit(pages + 4 * kMebibyte)) {
      verdict->sentence += " An allocator asks the kernel for more than it is asked for.";
      return *verdict;
    }
  }
  return undecided_because(evidence.doubts());
}

}  // namespace alloctrace::report
