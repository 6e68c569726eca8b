#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "base/text.h"
#include "daemon/report/formats.h"
#include "daemon/report/function_names.h"
#include "daemon/report/text_page.h"

namespace alloctrace::report {
namespace {

constexpr size_t kFewestRows = 3;
constexpr size_t kFewestFrames = 3;
constexpr size_t kUsualFrames = 4;
constexpr size_t kMostFrames = 16;
constexpr size_t kLinesBesideFrames = 2;  // a heading, and a line on what is left out
constexpr size_t kDepthColumns = 8;

const DisplayFrame& frame_at(const Table& table, const Row& row, size_t depth) {
  return table.stacks.frame(row.stack.frames[depth]);
}

// Spacetime is shown as it was rounded for the other formats.
Figures shown_figures(const Table& table, Figures figures, Sum value) {
  (table.unit == Unit::kBytes ? figures.bytes : figures.count) = value * table.scale.step;
  return figures;
}

void write_heading(const Table& table, size_t rank, const Variety& variety, Page& page) {
  const Row& row = table.rows[rank];
  std::string text =
      format_figures(shown_figures(table, row.figures, row.value), table.view, table.unit);
  if (!variety.entry_points.empty()) {
    std::vector<std::string> names;
    names.reserve(variety.entry_points.size());
    for (const std::string_view name : variety.entry_points) {
      names.push_back(shorten_function(name, page.columns() / 3));
    }
    text += fmt::format(", via {}", fmt::join(names, " and "));
  }
  if (table.processes.size() > 1) {
    std::set<uint32_t> pids;
    for (const Part& part : row.parts) pids.insert(part.process->pid());
    text += ", in " +
            (pids.size() == 1 ? describe(*row.parts[0].process) : counted(pids.size(), "process"));
  }
  page.paragraph(fmt::format("#{:<2} {:>6}  ", rank + 1, format_share(row.value, table.total)),
                 text);
}

// "leak.c:12 (inlined)", or the module of a function without lines.
std::string place_of(const Table& table, const DisplayFrame& frame, bool elsewhere, bool whole) {
  const auto path = [&](std::string_view text) { return whole ? text : base_name(text); };
  std::string text;
  if (!frame.file.empty()) {
    text = path(frame.file);
    if (frame.line != 0) text += fmt::format(":{}", frame.line);
  } else if (frame.named) {
    text = path(table.recording.modules(table.recording.frames(frame.frame).module()).path());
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
    switch (table.recording.stacks(row.parts.front().usage->stack()).end()) {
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

// What calls `main` is the same in every program.
size_t telling_depth(const Table& table, const Row& row) {
  for (size_t depth = row.stack.frames.size(); depth > 0; --depth) {
    if (frame_at(table, row, depth - 1).name == "main") return depth;
  }
  return row.stack.frames.size();
}

size_t shared_depth(const Table& table, const Row& a, const Row& b) {
  const size_t limit = std::min(a.stack.frames.size(), b.stack.frames.size());
  size_t depth = 0;
  while (depth < limit && frame_at(table, a, depth).label == frame_at(table, b, depth).label) {
    ++depth;
  }
  return depth;
}

// The depths of the `count` frames that say the most about a row among the first `rows`.
std::vector<size_t> choose_frames(const Table& table, size_t rank, size_t rows, size_t count) {
  const Row& row = table.rows[rank];
  const size_t end = telling_depth(table, row);
  std::set<size_t> chosen;
  const auto choose = [&](size_t depth) {
    if (depth < end && chosen.size() < count) chosen.insert(depth);
  };
  // Where it parts from its closest neighbour, or the two would look alike.
  size_t parting = 0;
  for (size_t other = 0; other < rows; ++other) {
    if (other != rank) parting = std::max(parting, shared_depth(table, row, table.rows[other]));
  }
  if (parting > 0) choose(parting);
  // Of a run of library frames, the one that the program called. Of a recursion, the first.
  const auto in_library = [&](size_t depth) {
    return depth < end && is_standard_library(frame_at(table, row, depth).name);
  };
  for (size_t depth = 0; depth < end && chosen.size() < count; ++depth) {
    const bool repeated =
        depth > 0 && frame_at(table, row, depth).label == frame_at(table, row, depth - 1).label;
    if (!repeated && !(in_library(depth) && in_library(depth + 1))) choose(depth);
  }
  if (end <= count) {
    for (size_t depth = 0; depth < end; ++depth) choose(depth);
  }
  return {chosen.begin(), chosen.end()};
}

void write_abridged_row(const Table& table, size_t rank, const std::vector<size_t>& depths,
                        Page& page) {
  const Row& row = table.rows[rank];
  const Variety variety = variety_of(table, row);
  write_heading(table, rank, variety, page);
  const size_t room = page.columns() - kDepthColumns;
  for (const size_t depth : depths) {
    const DisplayFrame& frame = frame_at(table, row, depth);
    const std::string place =
        shorten(place_of(table, frame, variety.other_places[depth], false), room / 2);
    write_frame(depth, shorten_function(frame.name, room - width(place) - 2), place, page);
  }
  std::vector<std::string> notes;
  if (const size_t end = telling_depth(table, row); depths.size() < end) {
    notes.push_back("... " + counted(end - depths.size(), "more frame"));
  }
  if (row.stack.truncated) notes.push_back(truncation_of(table, row));
  if (notes.empty()) return;
  page.paragraph(std::string(kDepthColumns, ' '), fmt::format("{}", fmt::join(notes, ", ")));
}

void write_rest(const Table& table, size_t shown, Page& page) {
  if (shown == table.rows.size()) return;
  Figures figures;
  Sum value = 0;
  for (size_t rank = shown; rank < table.rows.size(); ++rank) {
    figures += table.rows[rank].figures;
    value += table.rows[rank].value;
  }
  page.paragraph(
      fmt::format("... {:>6}  ", format_share(value, table.total)),
      fmt::format("{} from {}; --top N shows N whole stacks",
                  format_figures(shown_figures(table, figures, value), table.view, table.unit),
                  counted(table.rows.size() - shown, "more stack")));
}

// The lines that the first `rows` rows take with at most `frames` frames each.
size_t lines_needed(const Table& table, size_t rows, size_t frames) {
  size_t lines = rows < table.rows.size() ? 1 : 0;
  for (size_t rank = 0; rank < rows; ++rank) {
    const Row& row = table.rows[rank];
    const size_t depth = telling_depth(table, row);
    const bool whole = depth <= frames && !row.stack.truncated;
    lines += std::min(depth, frames) + kLinesBesideFrames - (whole ? 1 : 0);
  }
  return lines;
}

}  // namespace

void write_abridged_rows(const Table& table, size_t lines, Page& page) {
  size_t rows = std::min(kFewestRows, table.rows.size());
  while (rows < table.rows.size() && lines_needed(table, rows + 1, kUsualFrames) <= lines) ++rows;
  size_t frames = kFewestFrames;
  while (frames < kMostFrames && lines_needed(table, rows, frames + 1) <= lines) ++frames;
  for (size_t rank = 0; rank < rows; ++rank) {
    write_abridged_row(table, rank, choose_frames(table, rank, rows, frames), page);
  }
  write_rest(table, rows, page);
}

void write_whole_rows(const Table& table, size_t count, Page& page) {
  count = std::min(count, table.rows.size());
  for (size_t rank = 0; rank < count; ++rank) {
    const Row& row = table.rows[rank];
    const Variety variety = variety_of(table, row);
    write_heading(table, rank, variety, page);
    for (size_t depth = 0; depth < row.stack.frames.size(); ++depth) {
      if (page.text().size() > kMaxReportBytes) return;
      const DisplayFrame& frame = frame_at(table, row, depth);
      write_frame(depth, frame.name, place_of(table, frame, variety.other_places[depth], true),
                  page);
    }
    if (row.stack.truncated) page.line(std::string(kDepthColumns, ' ') + truncation_of(table, row));
  }
  write_rest(table, count, page);
}

}  // namespace alloctrace::report
