#include <fmt/format.h>

#include "report/errors/error_sentences.h"
#include "report/formats.h"
#include "report/function_names.h"
#include "report/text/sections.h"

namespace alloctrace::report {
namespace {

constexpr size_t kScreenErrors = 10;
constexpr size_t kErrorFrames = 8;
constexpr std::string_view kErrorIndent = "    ";
constexpr size_t kErrorDepthColumns = 8;

void write_error_stack(const ErrorList& list, const DisplayStack& stack, bool whole, Page& page) {
  const size_t end = whole ? stack.frames.size() : list.stacks.significant_depth(stack);
  const size_t room = page.columns() - kErrorDepthColumns - 2;
  size_t own = 0;
  size_t depth = 0;
  // However deep a library goes, some of the program's own frames follow.
  for (; depth < end && (whole || depth < kErrorFrames || own < 2); ++depth) {
    own += list.stacks.is_in_runtime(stack.frames[depth]) ? 0 : 1;
    const DisplayFrame& frame = list.stacks.frame(stack.frames[depth]);
    std::string place = error_frame_place(list, frame, whole) + (frame.inlined ? " (inlined)" : "");
    if (!whole) place = shorten(place, room / 2);
    page.line(fmt::format(
        "{:>{}}  {}{}{}", depth, kErrorDepthColumns,
        whole ? std::string(frame.name) : shorten_function(frame.name, room - width(place) - 2),
        place.empty() ? "" : "  ", place));
  }
  const std::string indent(kErrorDepthColumns + 2, ' ');
  if (depth < end) page.line(indent + "... " + counted(end - depth, "more frame"));
  if (stack.truncated) page.line(indent + std::string(kTruncated));
}

}  // namespace

void write_error_rows(const ErrorList& list, std::optional<size_t> top, Page& page) {
  const size_t count = std::min(list.rows.size(), top.value_or(kScreenErrors));
  for (size_t rank = 0; rank < count && page.text().size() <= kMaxReportBytes; ++rank) {
    const ErrorRow& row = list.rows[rank];
    page.line();
    page.paragraph(fmt::format("#{:<2} ", rank + 1), error_heading(list, row));
    page.paragraph(kErrorIndent, error_description(row));
    for (size_t which = 0; which < row.stacks.size(); ++which) {
      const std::optional<ErrorStack>& shown = row.stacks.at(which);
      if (!shown) continue;
      page.paragraph(kErrorIndent, error_stack_title(row, which));
      write_error_stack(list, shown->stack, top.has_value(), page);
    }
  }
  if (count == list.rows.size()) return;
  page.line();
  page.paragraph("... ", counted(list.rows.size() - count, "more error") +
                             "; --top N shows N, with whole stacks");
}

Result<std::string> write_text(const ErrorList& list, const Options& options) {
  Page page(std::max(options.columns, Page::kFewestColumns));
  for (const std::string& paragraph : finding_of(list)) page.paragraph("", paragraph);
  for (const Warning& warning : list.warnings) page.paragraph("Warning: ", warning.message);
  write_error_rows(list, options.top, page);
  if (page.text().size() > kMaxReportBytes) return report_too_large();
  return page.text();
}

}  // namespace alloctrace::report
