// The words of the errors view, which the text and the page share.
#pragma once

#include <string>
#include <vector>

#include "report/errors/error_list.h"

namespace alloctrace::report {

// What the view begins with, as short paragraphs.
std::vector<std::string> finding_of(const ErrorList& list);

// "Double free, 3 times, in app (PID 12)"
std::string error_heading(const ErrorList& list, const ErrorRow& row);

// What was wrong the first time, and whether it was found late.
std::string error_description(const ErrorRow& row);

// "Allocated by malloc". The row has that stack.
std::string error_stack_title(const ErrorRow& row, size_t which);

// "app.c:12", or the module of a function without lines.
std::string error_frame_place(const ErrorList& list, const DisplayFrame& frame, bool whole);

}  // namespace alloctrace::report
