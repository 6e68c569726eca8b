#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "report/caveats.h"
#include "report/coverage.h"
#include "report/phrases.h"

// The parts of the text report.
namespace alloctrace::report {

// Lines of text for a terminal of a given width.
class Page {
 public:
  static constexpr size_t kLabelColumns = 11;

  explicit Page(size_t columns) : columns_(columns) {}

  size_t columns() const { return columns_; }
  size_t line_count() const { return line_count_; }
  const std::string& text() const { return text_; }

  void line(std::string_view text = {});

  // Wraps `text` at spaces. `lead` begins the first line, and as much space the others.
  void paragraph(std::string_view lead, std::string_view text);

  // A paragraph of the overview, after its label.
  void field(std::string_view label, std::string_view text);

 private:
  size_t columns_;
  size_t line_count_ = 0;
  std::string text_;
};

// "12.3%". Only all is 100%, and only nothing is 0%.
std::string format_share(Sum part, Sum whole);

// "1.5 MiB in 12 blocks", with the figure of `unit` first.
std::string format_figures(const Figures& figures, View view, Unit unit);

// The size alone: "1.5 MiB", or "1.5 MiB-s" in the spacetime view.
std::string format_size(Sum bytes, View view);

// A figure in `unit` with its sign: "+1.5 MiB", "-12 blocks".
std::string format_change(Change change, View view, Unit unit);

// "1.0 MiB to 2.5 MiB", of two of the table's values.
std::string format_sides(const Table& table, Sum base_value, Sum value);

// " (+/- 1.5 MiB)" at 95%, and " (42 s old)". Empty for figures that are exact, or current.
std::string format_error(const Figures& figures);
std::string format_age(std::optional<uint64_t> age_ns);

// What a row is: "stack", or what stacks are grouped by.
std::string_view row_noun(const Table& table);

// The depths of the `count` frames that say the most about a row, in order. At `parting` it differs
// from a similar row, or that is 0.
std::vector<size_t> choose_frames(const Table& table, const Row& row, size_t count, size_t parting);

// "grow < load < ... < main", in at most `columns` characters.
std::string one_line_stack(const Table& table, const Row& row, size_t columns);

// Parts of the overview.
void write_memory_accounts(const Table& table, bool whole, Page& page);
void write_rising(const Table& table, bool whole, Page& page);
void write_leak_summary(const Table& table, Page& page);

// Warnings, what was traced and how, and the totals of every view.
void write_overview(const Table& table, const Coverage& coverage, bool whole, Page& page);

// The largest rows, abridged to about `lines` lines.
void write_abridged_rows(const Table& table, size_t lines, Page& page);
void write_whole_rows(const Table& table, size_t count, Page& page);

}  // namespace alloctrace::report
