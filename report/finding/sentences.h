// The parts of a finding.
#pragma once

#include <algorithm>
#include <optional>
#include <string>

#include "report/phrases.h"
#include "report/table/leading_site.h"

namespace alloctrace::report {

inline bool any_has_fate(const Processes& processes, proto::Process::Fate fate) {
  return std::ranges::count(processes, fate, &proto::Process::fate) != 0;
}

bool is_estimated(const Table& table);

// " from the last 30 s", where older blocks are missing.
std::string window_of_heap(const Processes& processes);

// "new_session at app.c:6"
std::string frame_text(const Table& table, const DisplayFrame& frame, bool other_lines);

// How sure the answer is, and what would make it surer. The table has rows.
std::string certainty_sentence(const Table& table, const std::optional<LeadingSite>& site);

// What the table's view leaves out. Each is empty when it has nothing to add.
std::string rising_sentence(const Table& table);
std::string outside_heap_sentence(const Table& table);
std::string gap_sentence(const Table& table);
std::string other_moment_sentence(const Table& table);

}  // namespace alloctrace::report
