#pragma once

#include "report/table/views.h"

namespace alloctrace::report {

// The growth view knows only who first touched new pages. Where the heap's timeline explains at
// least half of that growth, this is the stack whose live blocks grew most. Otherwise it is null.
const proto::Usage* find_growing_holder(const proto::Process& process);

// The one that the agent saw rising fastest, or null.
const proto::Process* fastest_rising(const Processes& processes);

}  // namespace alloctrace::report
