#include "base/units.h"
#include "report/formats.h"

namespace alloctrace::report {
namespace {

std::string folded_frame(const DisplayFrame& frame, bool lines) {
  if (!(lines || frame.is_managed) || frame.file.empty()) return without_semicolons(frame.name);
  return without_semicolons(fmt::format("{} ({}:{})", frame.name, frame.file, frame.line));
}

}  // namespace

std::string stale_root(const Table& table) {
  if (table.age_ns) return fmt::format("[dated: {} old]", format_duration(*table.age_ns));
  if (!table.base_age_ns) return "";
  return fmt::format("[base dated: {} old]", format_duration(*table.base_age_ns));
}

Result<std::string> write_folded(const Table& table, const Options& options) {
  if (!names_fit(table, SIZE_MAX)) return report_too_large();
  std::vector<std::string> texts(table.stacks.frame_count() + 1);  // by label
  const std::string root = stale_root(table);
  std::string out;
  for (const Row& row : table.rows) {
    if (row.value == 0 && row.base_value == 0) continue;  // blocks of no bytes
    if (!root.empty()) out.append(root) += ';';
    if (row.stack.truncated) out.append(kTruncated) += ';';
    for (size_t i = row.stack.frames.size(); i-- > 0;) {
      const DisplayFrame& frame = table.stacks.frame(row.stack.frames[i]);
      std::string& text = texts[frame.label];
      if (text.empty()) text = folded_frame(frame, options.lines);
      out.append(text) += ';';
      if (out.size() > kMaxReportBytes) return report_too_large();
    }
    out.back() = ' ';
    if (table.compares()) out.append(decimal(row.base_value, table.scale.exponent)) += ' ';
    out.append(decimal(row.value, table.scale.exponent)) += '\n';
  }
  return out;
}

}  // namespace alloctrace::report
