#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "base/text.h"
#include "report/formats.h"
#include "report/function_names.h"
#include "report/table/breakdowns.h"
#include "report/text/sections.h"

namespace alloctrace::report {
namespace {

constexpr size_t kFewestFrames = 4;
constexpr size_t kMostFrames = 16;
constexpr size_t kDepthColumns = 8;

// Rows that are listed together: all of them, or in a comparison those that grew or shrank.
struct Section {
  const Table& table;
  std::string_view title;  // in a comparison
  size_t fewest_rows = 0;
  Omitted omitted;
  std::vector<const Row*> rows;
  Change total = omitted.change;
  mutable std::map<size_t, MergedDifferences> known_differences;

  size_t size() const { return rows.size() + omitted.rows; }

  // A row is laid out several times, and may have a great many parts.
  const MergedDifferences& differences(size_t rank) const {
    const auto [entry, added] = known_differences.try_emplace(rank);
    if (added) entry->second = differences_of(table, *rows[rank]);
    return entry->second;
  }

  void add(const Row& row) {
    rows.push_back(&row);
    total += row.change();
  }
};

std::vector<Section> sections_of(const Table& table) {
  Section first{table, table.compares() ? "Grew" : "", 3, table.omitted};
  Section shrank{table, "Shrank", 1, table.omitted_shrunk};
  for (const Row& row : table.rows) {
    if (!table.compares() || row.change() > 0) first.add(row);
  }
  for (size_t i = table.rows.size(); i-- > 0 && table.rows[i].change() < 0;) {
    shrank.add(table.rows[i]);
  }
  std::vector<Section> sections;
  if (!first.rows.empty()) sections.push_back(std::move(first));
  if (!shrank.rows.empty()) sections.push_back(std::move(shrank));
  return sections;
}

// Spacetime is shown as it was rounded for the other formats.
std::string amount_text(const Table& table, Figures figures, Change change) {
  if (table.compares()) {
    return format_change(change * static_cast<Change>(table.scale.step), table.view, table.unit);
  }
  (table.unit == Unit::kBytes ? figures.bytes : figures.count) =
      magnitude(change) * table.scale.step;
  return format_figures(figures, table.view, table.unit);
}

void write_title(const Section& section, Page& page) {
  if (section.title.empty()) return;
  page.line(fmt::format("{}: {} in {}", section.title,
                        amount_text(section.table, {}, section.total),
                        counted(section.size(), row_noun(section.table))));
}

std::string sides_text(const Table& table, const Row& row) {
  if (row.base_parts.empty()) return " (new)";
  if (row.parts.empty()) return " (gone)";
  return fmt::format(" ({})", format_sides(table, row.base_value, row.value));
}

std::string classes_text(const Table& table, const Row& row) {
  const auto breakdown = leaks_of(table, row);
  if (!breakdown) return "";
  std::vector<std::string> parts;
  for (size_t i = 0; i < breakdown->size(); ++i) {
    const Figures& part = breakdown->at(i);
    if (part.empty()) continue;
    if (part.count == row.figures.count) return fmt::format(", {}", kLeakClasses.at(i).name);
    parts.push_back(
        fmt::format("{} {}", format_size(part.bytes, table.view), kLeakClasses.at(i).name));
  }
  return fmt::format(" ({})", fmt::join(parts, ", "));
}

std::string processes_text(const Row& row) {
  std::set<uint32_t> pids;
  for (const Part& part : row.parts.empty() ? row.base_parts : row.parts) {
    pids.insert(part.process->pid());
  }
  return pids.size() == 1 ? describe(*row.largest_part().process) : counted(pids.size(), "process");
}

void write_heading(const Section& section, size_t rank, const MergedDifferences& differences,
                   Page& page) {
  const Table& table = section.table;
  const Row& row = *section.rows[rank];
  std::string text = amount_text(table, row.figures, row.change());
  text += table.compares() ? sides_text(table, row) : classes_text(table, row);
  if (!row.parts.empty()) text += format_age(table.age_ns);
  if (!differences.entry_points.empty()) {
    std::vector<std::string> names;
    names.reserve(differences.entry_points.size());
    for (const std::string_view name : differences.entry_points) {
      names.push_back(shorten_function(name, page.columns() / 3));
    }
    text += fmt::format(", via {}", fmt::join(names, " and "));
  }
  if (table.processes.size() > 1) text += ", in " + processes_text(row);
  page.paragraph(fmt::format("#{:<2} {:>6}  ", rank + 1,
                             format_share(magnitude(row.change()), magnitude(section.total))),
                 text);
}

// "leak.c:12 (inlined)", or the module of a function without lines.
std::string place_of(const Table& table, const DisplayFrame& frame, bool elsewhere, bool whole) {
  if (table.stacks.grouping() == Grouping::kModule) return "";
  const auto path = [&](std::string_view text) { return whole ? text : base_name(text); };
  std::string text;
  if (!frame.file.empty()) {
    text = path(frame.file);
    if (frame.line != 0) text += fmt::format(":{}", frame.line);
  } else if (frame.named) {
    text = path(table.stacks.module(frame).path());
  }
  if (elsewhere) text += " and elsewhere";
  if (frame.inlined) text += " (inlined)";
  return text;
}

void write_frame(size_t depth, std::string_view name, std::string_view place, Page& page) {
  page.line(fmt::format("{:>{}}  {}{}{}", depth, kDepthColumns - 2, name, place.empty() ? "" : "  ",
                        place));
}

std::string truncation_of(const Table& table, const Row& row) {
  using proto::Stack;
  const auto why = [&]() -> std::string_view {
    if (row.largest_part().stack == unknown_stack(table.recording))
      return " because the stacks at this moment were not recorded";
    switch (table.recording.stacks(row.largest_part().stack).end()) {
      case Stack::END_DEPTH_LIMIT: return " at the depth limit";
      case Stack::END_NO_RULE: return " at code without unwind rules";
      case Stack::END_UNREADABLE: return " at unreadable stack memory";
      case Stack::END_OVERLOAD: return " under overload";
      case Stack::END_TABLE_FULL: return " past the limit on distinct stacks";
      default: return "";
    }
  };
  return std::string(kTruncated).append(why());
}

// The depth at which a row diverges from its closest neighbour among the first `rows`.
size_t divergence_depth(const Section& section, size_t rank, size_t rows) {
  const auto label = [&](uint32_t frame) { return section.table.stacks.frame(frame).label; };
  const std::vector<uint32_t>& frames = section.rows[rank]->stack.frames;
  size_t divergence = 0;
  for (size_t other = 0; other < rows; ++other) {
    if (other == rank) continue;
    const auto differs =
        std::ranges::mismatch(frames, section.rows[other]->stack.frames, {}, label, label);
    divergence = std::max(divergence, static_cast<size_t>(differs.in1 - frames.begin()));
  }
  return divergence;
}

void write_abridged_row(const Section& section, size_t rank, const std::vector<size_t>& depths,
                        Page& page) {
  const Table& table = section.table;
  const Row& row = *section.rows[rank];
  const MergedDifferences& differences = section.differences(rank);
  write_heading(section, rank, differences, page);
  const size_t room = page.columns() - kDepthColumns;
  for (const size_t depth : depths) {
    const DisplayFrame& frame = table.stacks.frame(row.stack.frames[depth]);
    const std::string place =
        shorten(place_of(table, frame, differences.other_places[depth], false), room / 2);
    write_frame(depth, shorten_function(frame.name, room - width(place) - 2), place, page);
  }
  std::vector<std::string> notes;
  const size_t end = table.stacks.significant_depth(row.stack);
  const auto shown = static_cast<size_t>(std::ranges::lower_bound(depths, end) - depths.begin());
  if (shown < end) notes.push_back("... " + counted(end - shown, "more frame"));
  if (const auto own = other_own_functions(table, row, depths); !own.empty())
    notes.push_back(fmt::format("with {}", fmt::join(own, " < ")));
  if (row.stack.truncated) notes.push_back(truncation_of(table, row));
  if (notes.empty()) return;
  page.paragraph(std::string(kDepthColumns, ' '), fmt::format("{}", fmt::join(notes, ", ")));
}

void write_rest(const Section& section, size_t shown, Page& page) {
  if (shown == section.size()) return;
  Figures figures = section.omitted.figures;
  Change change = section.omitted.change;
  for (size_t rank = shown; rank < section.rows.size(); ++rank) {
    figures += section.rows[rank]->figures;
    change += section.rows[rank]->change();
  }
  const bool grouped = section.table.stacks.grouping() != Grouping::kStack;
  page.paragraph(
      fmt::format("... {:>6}  ", format_share(magnitude(change), magnitude(section.total))),
      fmt::format("{} from {}; --top N shows N{}", amount_text(section.table, figures, change),
                  counted(section.size() - shown, fmt::format("more {}", row_noun(section.table))),
                  grouped ? "" : " whole stacks"));
}

void write_abridged(const Section& section, size_t rows, size_t frames, Page& page) {
  write_title(section, page);
  for (size_t rank = 0; rank < rows; ++rank) {
    const size_t divergence = divergence_depth(section, rank, rows);
    write_abridged_row(section, rank,
                       choose_frames(section.table, *section.rows[rank], frames, divergence), page);
  }
  write_rest(section, rows, page);
}

void write_abridged_section(const Section& section, size_t lines, Page& page) {
  const auto fits = [&](size_t rows, size_t frames) {
    Page trial(page.columns());
    write_abridged(section, rows, frames, trial);
    return trial.line_count() <= lines;
  };
  size_t rows = std::min(section.fewest_rows, section.rows.size());
  while (rows < section.rows.size() && fits(rows + 1, kFewestFrames)) ++rows;
  size_t frames = kFewestFrames;
  while (frames < kMostFrames && fits(rows, frames + 1)) ++frames;
  write_abridged(section, rows, frames, page);
}

void write_whole_section(const Section& section, size_t count, Page& page) {
  const Table& table = section.table;
  count = std::min(count, section.rows.size());
  write_title(section, page);
  for (size_t rank = 0; rank < count; ++rank) {
    const Row& row = *section.rows[rank];
    const MergedDifferences differences = differences_of(table, row);
    write_heading(section, rank, differences, page);
    for (size_t depth = 0; depth < row.stack.frames.size(); ++depth) {
      if (page.text().size() > kMaxReportBytes) return;
      const DisplayFrame& frame = table.stacks.frame(row.stack.frames[depth]);
      write_frame(depth, frame.name, place_of(table, frame, differences.other_places[depth], true),
                  page);
    }
    if (row.stack.truncated) page.line(std::string(kDepthColumns, ' ') + truncation_of(table, row));
  }
  write_rest(section, count, page);
}

}  // namespace

std::string_view row_noun(const Table& table) {
  return kGroupingNames.at(static_cast<size_t>(table.stacks.grouping()));
}

void write_abridged_rows(const Table& table, size_t lines, Page& page) {
  const std::vector<Section> sections = sections_of(table);
  const size_t end = page.line_count() + lines;
  for (const Section& section : sections) {
    const size_t left = end - std::min(end, page.line_count());
    write_abridged_section(section, &section == &sections.back() ? left : left * 2 / 3, page);
  }
}

void write_whole_rows(const Table& table, size_t count, Page& page) {
  for (const Section& section : sections_of(table)) write_whole_section(section, count, page);
}

}  // namespace alloctrace::report
