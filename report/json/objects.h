// The objects of the JSON report. docs/json.md has the schema.
#pragma once

#include "report/errors/error_list.h"
#include "report/json/writer.h"
#include "report/table/breakdowns.h"

namespace alloctrace::report {

inline constexpr uint32_t kSchemaVersion = 1;

Json standard_error_json(const Figures& figures);

// Adds a row's figures to `object`. In a comparison, those are the difference and both sides.
Json with_figures(Json object, const Table& table, const Figures& figures,
                  const Figures& base_figures);
Json totals_json(const proto::Recording& recording, const Processes& processes);
Json leak_classes_json(const LeakBreakdown& breakdown);
Json leaks_json(const Table& table, const Processes& processes);

Json window_json(const proto::Recording& recording);
Json warning_json(const Warning& warning);
Json error_rows_json(const ErrorList& list, size_t most);
Json frame_json(const DisplayStacks& stacks, uint32_t index);
std::string_view heap_source_word(const proto::Process& process);
Json process_json(const Table& table, const proto::Process& process);
Json postmortem_json(const proto::Recording& recording, const DisplayStacks& stacks);

}  // namespace alloctrace::report
