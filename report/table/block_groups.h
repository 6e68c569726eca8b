// --group-by thread, size and age. Each group gets a stack of one frame, which is named after it.
// So tables and formats treat the groups as they treat stacks.
#pragma once

#include "report/table/table.h"

namespace alloctrace::report {

// A copy that has a stack for each of its groups of that kind.
proto::Recording with_group_stacks(const proto::Recording& recording, Grouping grouping);

// Whether a table of that view has groups of blocks for its rows.
bool has_block_rows(Grouping grouping, View view);

// Whether the options, whose grouping is by block, make sense for these processes. `what` is
// "recording" or "base".
Status check_block_grouping(const proto::Recording& recording, const Processes& processes,
                            View view, const Options& options, std::string_view what);

const google::protobuf::RepeatedPtrField<proto::BlockGroup>& groups_of(
    const proto::Process& process, Grouping grouping);

// Null if the row is not a group of blocks.
const proto::BlockGroup* group_of(const Table& table, const Row& row);

}  // namespace alloctrace::report
