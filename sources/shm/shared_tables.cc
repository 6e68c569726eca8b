#include "sources/shm/shared_tables.h"

#include "sources/shm/shared_memory.h"

namespace alloctrace::shm {
namespace {

constexpr size_t kRowsWorthAQuestion = 8000;
constexpr size_t kFewestQuestions = 3;
constexpr uint32_t kShortestRowBytes = 5;  // a direct call's

bool is_same_place(const model::CodeMapping& a, const model::CodeMapping& b) {
  return a.start == b.start && a.end == b.end && a.offset == b.offset && a.code == b.code;
}

// It begins at offset 0, so that every offset has a row.
std::vector<unwind_row> without_short_rows(std::span<const unwind_row> rows) {
  std::vector<unwind_row> kept{{0, {.kind = UNWIND_NONE}}};
  for (size_t i = 0; i < rows.size(); ++i) {
    if (i + 1 == rows.size() ||
        rows[i + 1].file_offset - rows[i].file_offset >= kShortestRowBytes) {
      kept.push_back(rows[i]);
    } else if (kept.back().rule.kind != UNWIND_OMITTED) {
      kept.push_back({rows[i].file_offset, {.kind = UNWIND_OMITTED}});
    }
  }
  return kept;
}

}  // namespace

void SharedTables::count_question(const model::CodeMapping& mapping, uint64_t unloads) {
  const size_t rows = engine::module_of(mapping.code)->table.count_rows();
  if (++questions_[mapping.start] == kFewestQuestions + rows / kRowsWorthAQuestion)
    share(mapping, unloads);
}

// A table that finds no room is asked about rule by rule.
void SharedTables::share(const model::CodeMapping& mapping, uint64_t unloads) {
  const auto is_it = [&](const model::CodeMapping& other) { return is_same_place(other, mapping); };
  if (shared_.size() == SHARED_TABLES || std::ranges::any_of(shared_, is_it)) return;
  engine::LoadedTable& loaded = engine::module_of(mapping.code)->table;
  const std::vector<unwind_row> all = loaded.copy_rows();
  if (all.size() != loaded.count_rows()) return;
  const std::vector<unwind_row> rows = without_short_rows(all);
  if (rows_used_ + rows.size() > SHARED_ROWS) return;
  std::ranges::copy(rows, &region_.rows[rows_used_]);
  shared_table& table = region_.tables[shared_.size()];
  table = {mapping.start.value, mapping.end.value, mapping.offset.value, unloads,
           static_cast<uint32_t>(rows_used_)};
  shared(table.rows) = static_cast<uint32_t>(rows.size());
  rows_used_ += rows.size();
  shared_.push_back(mapping);
}

void SharedTables::renew(const CodeMap& code, uint64_t unloads) {
  std::erase_if(questions_, [&](const auto& entry) { return code.find(entry.first) == nullptr; });
  for (size_t i = 0; i < shared_.size(); ++i) {
    const model::CodeMapping* now = code.find(shared_[i].start);
    if (now != nullptr && is_same_place(*now, shared_[i]))
      shared(region_.tables[i].unloads) = unloads;
  }
}

}  // namespace alloctrace::shm
