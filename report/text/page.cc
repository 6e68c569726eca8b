#include "report/text/page.h"

#include <fmt/format.h>

#include <algorithm>

namespace alloctrace::report {

void Page::field(std::string_view label, std::string_view text) {
  paragraph(fmt::format("{:<{}}", label, kLabelColumns), text);
}

void Page::line(std::string_view text) {
  text_.append(text) += '\n';
  ++line_count_;
}

void Page::append(const Page& other) {
  text_ += other.text_;
  line_count_ += other.line_count_;
}

void Page::paragraph(std::string_view lead, std::string_view text) {
  std::string start(lead);
  const size_t room = columns_ - lead.size();
  for (;;) {
    size_t end = 0;  // of what fits
    for (size_t used = 0; end < text.size(); ++end) {
      if ((text[end] & 0xc0) != 0x80 && used++ == room) break;
    }
    if (end < text.size()) {
      // A word that is longer than the line, such as a path, stays whole.
      size_t space = text.rfind(' ', end);
      // A `quoted command` moves to the next line, so that it can be copied.
      if (const auto head = text.substr(0, space); std::ranges::count(head, '`') == 1) {
        space = head.rfind(" `");
      }
      end = space != std::string_view::npos && space > 0 ? space : text.find(' ', end);
    }
    line(start.append(text.substr(0, end)));
    const size_t next = text.find_first_not_of(' ', end);
    if (next == std::string_view::npos) return;
    text.remove_prefix(next);
    start.assign(lead.size(), ' ');
  }
}

}  // namespace alloctrace::report
