#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "daemon/report/caveats.h"

// The parts of the text report.
namespace alloctrace::report {

// Lines of text for a terminal of a given width.
class Page {
 public:
  explicit Page(size_t columns) : columns_(columns) {}

  size_t columns() const { return columns_; }
  size_t line_count() const { return line_count_; }
  const std::string& text() const { return text_; }

  void line(std::string_view text = {});

  // Wraps `text` at spaces. `lead` begins the first line, and as much space the others.
  void paragraph(std::string_view lead, std::string_view text);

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

// Warnings, what was traced and how, and the totals of every view.
void write_overview(const Table& table, const Coverage& coverage, bool whole, Page& page);

// The largest rows, abridged to about `lines` lines.
void write_abridged_rows(const Table& table, size_t lines, Page& page);
void write_whole_rows(const Table& table, size_t count, Page& page);

}  // namespace alloctrace::report
