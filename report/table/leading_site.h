#pragma once

#include <optional>

#include "report/table/table.h"

namespace alloctrace::report {

// The line of code behind the largest part of a table. Several rows may pass through it.
struct LeadingSite {
  const Row* row = nullptr;  // the largest of them
  const DisplayFrame* frame = nullptr;
  const DisplayFrame* caller = nullptr;  // if they have one in common that tells something
  bool caller_has_other_lines = false;
  bool is_direct_caller = false;
  bool has_other_lines = false;             // in a comparison, which cannot tell lines apart
  const proto::Process* process = nullptr;  // if they are all in one
  Figures figures;
  Sum value = 0;      // in a comparison, how much they grew
  Sum looked_at = 0;  // the same of the rows that were looked at
  Sum whole = 0;      // and of all rows
};

// Among the first `rows` rows. Nothing if none has a frame or, in a comparison, none grew.
std::optional<LeadingSite> find_leading_site(const Table& table, size_t rows);

// The line that speaks for one stack of the table's recording. Null if it has no frame.
const DisplayFrame* site_of(const Table& table, const proto::Process& process,
                            const proto::Usage& usage);

}  // namespace alloctrace::report
