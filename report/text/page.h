#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace alloctrace::report {

// Lines of text for a terminal of a given width.
class Page {
 public:
  static constexpr size_t kLabelColumns = 11;
  static constexpr size_t kFewestColumns = 60;

  explicit Page(size_t columns) : columns_(columns) {}

  size_t columns() const { return columns_; }
  size_t line_count() const { return line_count_; }
  const std::string& text() const { return text_; }

  void line(std::string_view text = {});
  void append(const Page& other);

  // Wraps `text` at spaces. `lead` begins the first line, and as much space the others.
  void paragraph(std::string_view lead, std::string_view text);

  // A paragraph of the overview, after its label.
  void field(std::string_view label, std::string_view text);

 private:
  size_t columns_;
  size_t line_count_ = 0;
  std::string text_;
};

}  // namespace alloctrace::report
