#pragma once

#include <string>

#include "report/table/table.h"

namespace alloctrace::report::json {

std::string process_json(const Table& table, const proto::Process& process);

}  // namespace alloctrace::report::json
