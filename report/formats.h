#pragma once

#include <algorithm>
#include <cstddef>
#include <string>

#include "report/table/table.h"

// One writer for each Format.
namespace alloctrace::report {

Result<std::string> write_text(const Table& table, const Options& options);
Result<std::string> write_json(const Table& table, const Options& options);
Result<std::string> write_folded(const Table& table, const Options& options);
Result<std::string> write_pprof(const Table& table);
Result<std::string> write_massif(const Table& table, const Options& options);
Result<std::string> write_html(const Table& table, const Options& options);

struct ErrorList;
Result<std::string> write_text(const ErrorList& list, const Options& options);
Result<std::string> write_json(const ErrorList& list, const Options& options);

// The most rows that write_text() shows.
size_t text_rows(const Options& options);

// The outermost frame of every stack whose heap figures are stale, in formats that have no other
// place to say so. Empty when they are current.
std::string stale_root(const Table& table);

// Spelling out every name of every stack can take far more room than the recording does.
inline constexpr size_t kMaxReportBytes = size_t{2} << 30;

// Whether the names alone of the first `rows` rows fit, so that a refusal need not build the
// report.
inline bool names_fit(const Table& table, size_t rows) {
  size_t bytes = 0;
  for (size_t rank = 0; rank < std::min(rows, table.rows.size()); ++rank) {
    for (const uint32_t frame : table.rows[rank].stack.frames) {
      bytes += table.stacks.frame(frame).name.size();
    }
  }
  return bytes <= kMaxReportBytes;
}

inline Failure report_too_large() {
  return fail(ErrorKind::kLimit,
              "the report is larger than the limit of 2 GiB; narrow it with --pid, or use --format "
              "pprof");
}

}  // namespace alloctrace::report
