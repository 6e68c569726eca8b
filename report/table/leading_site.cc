#include "report/table/leading_site.h"

#include <algorithm>

#include "report/table/frame_origin.h"

namespace alloctrace::report {
namespace {

const DisplayFrame& frame_at(const Table& table, const Row& row, size_t depth) {
  return table.stacks.frame(row.stack.frames[depth]);
}

// The first depth from `start` with a named frame whose origin is `least` or nearer the program.
std::optional<size_t> first_named(const Table& table, const Row& row, size_t start,
                                  FrameOrigin least) {
  for (size_t depth = start, end = table.stacks.significant_depth(row.stack); depth < end;
       ++depth) {
    const bool recurs =
        start > 0 && frame_at(table, row, depth).label == frame_at(table, row, start - 1).label;
    if (frame_at(table, row, depth).named && !recurs && origin_of(table, row, depth) >= least)
      return depth;
  }
  return {};
}

// A stripped program has only addresses to offer.
size_t depth_of_site(const Table& table, const Row& row) {
  const std::optional<size_t> named = first_named(table, row, 0, FrameOrigin::kLibrary);
  if (named) return *named;
  for (size_t depth = 0, end = table.stacks.significant_depth(row.stack); depth < end; ++depth) {
    if (origin_of(table, row, depth) != FrameOrigin::kRuntime) return depth;
  }
  return 0;
}

LeadingSite site_of(const Table& table, const Row& row) {
  const size_t depth = depth_of_site(table, row);
  LeadingSite site{&row, &frame_at(table, row, depth)};
  std::optional<size_t> caller = first_named(table, row, depth + 1, FrameOrigin::kProgram);
  if (!caller) caller = first_named(table, row, depth + 1, FrameOrigin::kLibrary);
  if (caller) site.caller = &frame_at(table, row, *caller);
  site.is_direct_caller = caller == depth + 1;
  const std::vector<bool> elsewhere = differences_of(table, row).other_places;
  site.has_other_lines = elsewhere[depth];
  site.caller_has_other_lines = caller && elsewhere[*caller];
  site.process = row.largest_part().process;
  return site;
}

bool is_same_line(const DisplayFrame* one, const DisplayFrame* other) {
  return one != nullptr && other != nullptr && one->label == other->label &&
         one->line == other->line;
}

}  // namespace

std::optional<LeadingSite> find_leading_site(const Table& table, size_t rows) {
  std::vector<LeadingSite> sites;
  Sum whole = magnitude(table.omitted.change);
  Sum looked_at = 0;
  for (size_t rank = 0; rank < table.rows.size() && table.rows[rank].change() > 0; ++rank) {
    const Row& row = table.rows[rank];
    whole += magnitude(row.change());
    if (rank >= rows || row.stack.frames.empty()) continue;
    looked_at += magnitude(row.change());
    const LeadingSite own = site_of(table, row);
    auto site = std::ranges::find_if(
        sites, [&](const LeadingSite& other) { return is_same_line(other.frame, own.frame); });
    if (site == sites.end()) site = sites.insert(site, own);
    if (!is_same_line(site->caller, own.caller)) site->caller = nullptr;
    for (const Part& part : row.parts) {
      if (site->process != nullptr && part.process->pid() != site->process->pid())
        site->process = nullptr;
    }
    site->has_other_lines |= own.has_other_lines;
    site->caller_has_other_lines |= own.caller_has_other_lines;
    site->figures += row.figures;
    site->value += magnitude(row.change());
  }
  if (sites.empty()) return {};
  LeadingSite leading = *std::ranges::max_element(sites, {}, &LeadingSite::value);
  leading.whole = whole;
  leading.may_be_more = whole - looked_at > whole / 100;
  return leading;
}

}  // namespace alloctrace::report
