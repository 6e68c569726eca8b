#include "report/errors/error_sentences.h"
#include "report/function_names.h"
#include "report/html/page_data.h"

namespace alloctrace::report {
namespace {

constexpr size_t kPageErrors = 200;
constexpr size_t kErrorNameColumns = 200;

Json error_row_data(const ErrorList& list, const ErrorRow& row) {
  const auto frame_data = [&](uint32_t index) {
    const DisplayFrame& frame = list.stacks.frame(index);
    return Json::array(
        {shorten_function(frame.name, kErrorNameColumns),
         error_frame_place(list, frame, false) + (frame.inlined ? " (inlined)" : "")});
  };
  Json stacks = Json::array();
  for (size_t which = 0; which < row.stacks.size(); ++which) {
    const std::optional<ErrorStack>& shown = row.stacks.at(which);
    if (!shown) continue;
    const std::span frames(shown->stack.frames.data(), list.stacks.significant_depth(shown->stack));
    Json lines = Json::array(frames, frame_data);
    if (shown->stack.truncated) lines.push(Json::array({kTruncated, ""}));
    stacks.push(Json::object({{"title", error_stack_title(row, which)}, {"frames", lines}}));
  }
  return Json::object({{"heading", error_heading(list, row)},
                       {"description", error_description(row)},
                       {"stacks", stacks}});
}

}  // namespace

Json error_data(const ErrorList& list) {
  const auto listed = std::span(list.rows).first(std::min(kPageErrors, list.rows.size()));
  return Json::object(
      {{"finding", Json::array(finding_of(list), std::identity())},
       {"warnings", Json::array(list.warnings, &Warning::message)},
       {"rows",
        Json::array(listed, [&](const ErrorRow& row) { return error_row_data(list, row); })},
       {"unlisted", list.rows.size() - listed.size()},
       {"alone", is_from_memcheck(list.recording)}});
}

}  // namespace alloctrace::report
