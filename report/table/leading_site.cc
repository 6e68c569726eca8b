#include "report/table/leading_site.h"

#include <absl/container/flat_hash_map.h>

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
  if (const std::optional<size_t> managed = table.stacks.managed_site(row.stack)) return *managed;
  const std::optional<size_t> named = first_named(table, row, 0, FrameOrigin::kLibrary);
  if (named) return *named;
  for (size_t depth = 0, end = table.stacks.significant_depth(row.stack); depth < end; ++depth) {
    if (origin_of(table, row, depth) != FrameOrigin::kRuntime) return depth;
  }
  return 0;
}

bool is_same_line(const DisplayFrame& one, const DisplayFrame& other) {
  return one.label == other.label && one.line == other.line;
}

// The parts of a row have the same functions, but may have other lines in them.
std::vector<LeadingSite> sites_of(const Table& table, const Row& row) {
  const size_t depth = depth_of_site(table, row);
  std::optional<size_t> caller = first_named(table, row, depth + 1, FrameOrigin::kProgram);
  if (!caller) caller = first_named(table, row, depth + 1, FrameOrigin::kLibrary);
  std::vector<LeadingSite> sites;
  DisplayStack stack;
  for (const Part& part : row.parts) {
    stack = table.stacks.stack(part.stack, std::move(stack));
    sites.push_back({.row = &row,
                     .frame = &table.stacks.frame(stack.frames[depth]),
                     .caller = caller ? &table.stacks.frame(stack.frames[*caller]) : nullptr,
                     .is_direct_caller = caller == depth + 1,
                     .process = part.process,
                     .figures = part.figures});
  }
  return sites;
}

void merge(const LeadingSite& part, LeadingSite& site) {
  if (site.caller != nullptr &&
      (part.caller == nullptr || part.caller->label != site.caller->label))
    site.caller = nullptr;
  site.caller_has_other_lines |= part.caller_has_other_lines ||
                                 (site.caller != nullptr && site.caller->line != part.caller->line);
  site.has_other_lines |= part.has_other_lines || !is_same_line(*part.frame, *site.frame);
  if (part.process == nullptr ||
      (site.process != nullptr && site.process->pid() != part.process->pid()))
    site.process = nullptr;
  site.figures += part.figures;
  site.value += part.value;
}

}  // namespace

std::optional<LeadingSite> find_leading_site(const Table& table, size_t rows) {
  std::vector<LeadingSite> sites;
  absl::flat_hash_map<std::pair<uint32_t, uint32_t>, size_t> by_line;
  const auto add = [&](const LeadingSite& site) {
    const auto [entry, added] =
        by_line.try_emplace({site.frame->label, site.frame->line}, sites.size());
    added ? sites.push_back(site) : merge(site, sites[entry->second]);
  };
  // Only a whole row has a change, or a rounded spacetime.
  const bool is_by_row =
      table.compares() || table.scale.step != 1 || (table.stacks.grouping() != Grouping::kStack);
  Sum whole = magnitude(table.omitted.change);
  Sum looked_at = 0;
  for (size_t rank = 0; rank < table.rows.size() && table.rows[rank].change() > 0; ++rank) {
    const Row& row = table.rows[rank];
    whole += magnitude(row.change());
    if (rank >= rows || row.stack.frames.empty()) continue;
    looked_at += magnitude(row.change());
    std::vector<LeadingSite> parts = sites_of(table, row);
    if (is_by_row) {
      for (size_t i = 1; i < parts.size(); ++i) merge(parts[i], parts[0]);
      parts.resize(1);
    }
    for (LeadingSite& part : parts) {
      part.value = is_by_row ? magnitude(row.change()) : part.figures.in(table.unit);
      add(part);
    }
  }
  if (sites.empty()) return {};
  LeadingSite leading = *std::ranges::max_element(sites, {}, &LeadingSite::value);
  leading.whole = whole;
  leading.looked_at = looked_at;
  return leading;
}

const DisplayFrame* site_of(const Table& table, const proto::Process& process,
                            const proto::Usage& usage) {
  const Row row{.stack = table.stacks.ungrouped_stack(usage.stack()),
                .parts = {{&process, &usage, {}, usage.stack()}}};
  return row.stack.frames.empty() ? nullptr : &frame_at(table, row, depth_of_site(table, row));
}

}  // namespace alloctrace::report
