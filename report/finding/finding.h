#pragma once

#include <string>
#include <vector>

#include "report/table/table.h"

namespace alloctrace::report {

// The finding rests on no more than so many of a table's first rows.
inline constexpr size_t kFindingRows = 1000;

// What a report begins with, as short paragraphs: how much memory and from which code, how sure
// that is, and what another view would add.
std::vector<std::string> finding_of(const Table& table);

}  // namespace alloctrace::report
