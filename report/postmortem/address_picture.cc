#include "report/postmortem/address_picture.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "base/arch.h"
#include "base/units.h"
#include "report/postmortem/failure_bursts.h"
#include "report/table/views.h"

namespace alloctrace::report {
namespace {

constexpr char kOtherMark = '#';
constexpr char kFreeMark = '.';
constexpr size_t kLetteredHolders = 4;

struct Segment {
  uint64_t bytes;
  char mark;
};

// Each cell shows what fills most of it.
std::string bar_of(const std::vector<Segment>& segments, size_t cells) {
  Sum total = 0;
  for (const Segment& segment : segments) total += segment.bytes;
  std::vector<std::map<char, Sum>> shares(cells);
  Sum position = 0;  // in bytes times cells, so that a cell is `total` long
  for (const Segment& segment : segments) {
    for (const Sum end = position + Sum{segment.bytes} * cells; position < end;) {
      const auto cell = static_cast<size_t>(position / total);
      const Sum next = std::min(end, total * (cell + 1));
      shares[cell][segment.mark] += next - position;
      position = next;
    }
  }
  std::string bar;
  for (const auto& cell : shares) {
    const auto most = std::ranges::max_element(cell, {}, [](const auto& s) { return s.second; });
    bar += most == cell.end() ? kFreeMark : most->first;
  }
  return bar;
}

struct Holder {
  uint32_t stack;
  uint64_t bytes;
};

std::vector<Holder> largest_holders(const proto::Process& process, uint64_t least_bytes) {
  std::map<uint32_t, uint64_t> bytes_by_stack;
  for (const proto::Region& region : process.regions()) {
    if (region.has_stack()) bytes_by_stack[region.stack()] += region.end() - region.start();
  }
  std::vector<Holder> holders;
  for (const auto& [stack, bytes] : bytes_by_stack) {
    if (bytes >= least_bytes) holders.push_back({stack, bytes});
  }
  std::ranges::stable_sort(holders, std::greater(), &Holder::bytes);
  holders.resize(std::min(holders.size(), kLetteredHolders));
  return holders;
}

uint64_t highest_address_of(const proto::Process& process) {
  uint64_t highest = 0;
  for (const proto::Refusal& refusal : process.refusals()) {
    highest = std::max(highest, refusal.circumstances().highest_address());
  }
  if (highest != 0) return highest;
  return process.regions().rbegin()->end() <= UINT32_MAX ? uint64_t{1} << 32 : kDefaultAddressLimit;
}

}  // namespace

void draw_address_space(const proto::Recording& recording, const proto::Process& process,
                        const DisplayStacks& stacks, Page& page) {
  if (process.regions().empty()) return;
  const proto::Postmortem& postmortem = recording.postmortem();
  const uint64_t highest = highest_address_of(process);
  const bool to_scale = highest <= uint64_t{1} << 32;
  const FreeSpace space = free_space_of(process, postmortem.host().lowest_address(), highest);
  const uint64_t limit =
      postmortem.has_limits() ? postmortem.limits().address_space_bytes() : UINT64_MAX;
  const uint64_t allowed = limit - std::min(limit, space.mapped_bytes);
  const std::vector<Holder> holders = largest_holders(process, space.mapped_bytes / 200);
  const auto letter = [&](auto holder) {
    return static_cast<char>('A' + (holder - holders.begin()));
  };

  std::vector<Segment> segments;
  uint64_t position = 0;
  uint64_t other_bytes = 0;
  for (const proto::Region& region : process.regions()) {
    if (region.start() >= highest) continue;
    if (to_scale && region.start() > position) {
      segments.push_back({region.start() - position, kFreeMark});
    }
    const auto holder = region.has_stack()
                            ? std::ranges::find(holders, region.stack(), &Holder::stack)
                            : holders.end();
    const uint64_t bytes = region.end() - region.start();
    segments.push_back({bytes, holder == holders.end() ? kOtherMark : letter(holder)});
    if (holder == holders.end()) other_bytes += bytes;
    position = region.end();
  }
  if (to_scale) segments.push_back({highest - std::min(highest, position), kFreeMark});
  if (!to_scale && limit != UINT64_MAX) segments.push_back({allowed, kFreeMark});

  page.line();
  page.paragraph(
      "", fmt::format("Address space at the end: {} mapped, {}", format_bytes(space.mapped_bytes),
                      to_scale ? fmt::format("drawn to scale from 0 to {:#x}", highest)
                               : "drawn in order without the gaps"));
  page.line(fmt::format("  [{}]", bar_of(segments, std::min<size_t>(page.columns(), 100) - 4)));
  const auto legend = [&](char mark, uint64_t bytes, const std::string& text) {
    page.paragraph(fmt::format("  {} {:>10}  ", mark, format_bytes(bytes)), text);
  };
  for (auto holder = holders.begin(); holder != holders.end(); ++holder) {
    legend(letter(holder), holder->bytes,
           stack_in_a_line(stacks, stacks.ungrouped_stack(holder->stack), 3));
  }
  legend(kOtherMark, other_bytes, "other mappings");
  if (to_scale) {
    legend(kFreeMark, space.free_bytes,
           "free; the largest gap is " + format_bytes(space.largest_gap_bytes));
  } else if (limit != UINT64_MAX) {
    legend(kFreeMark, allowed, "left under RLIMIT_AS");
  }
}

}  // namespace alloctrace::report
