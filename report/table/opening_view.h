#pragma once

#include "report/table/table.h"

namespace alloctrace::report {

// The view that answers the question of a reader who has chosen none: what is held and growing in
// a running process, what was held at death, and the leaks or the peak of a command that ended.
View opening_view(const proto::Recording& recording, const Processes& processes, const Base* base);

// `resident`, or `mapped` if that is empty.
View view_of_pages(const proto::Recording& recording, const Processes& processes);

}  // namespace alloctrace::report
