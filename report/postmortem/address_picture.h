#pragma once

#include "report/table/display_stacks.h"
#include "report/text/page.h"

namespace alloctrace::report {

// The final address space as a bar, with its largest holders. A 32-bit space is drawn to scale. A
// 64-bit one is nearly all gap, so its mappings are packed, and followed by what RLIMIT_AS leaves.
void draw_address_space(const proto::Recording& recording, const proto::Process& process,
                        const DisplayStacks& stacks, Page& page);

}  // namespace alloctrace::report
