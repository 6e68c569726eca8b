#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "report/table/table.h"

// Figures and parts of sentences that several formats share.
namespace alloctrace::report {

// "sqlite3 (PID 12)", or "sqlite3 (PID 12, 1 in its namespace)".
std::string describe(const proto::Process& process);

// "sqlite3 (PID 12) and 3 other processes"
std::string describe_all(const Processes& processes);

// ": the problem", ready for a full stop.
std::string because(std::string_view problem);

// "1 block", "2,048 blocks"
std::string counted(Sum count, std::string_view noun);

// "mmap" and so on; empty for a call of the allocator.
std::string_view mapping_call_word(proto::Refusal::Call call);

// "ENOMEM". Empty for 0, and for a number that has no name.
std::string_view errno_name(uint32_t error);

// "2023-11-14 22:13:20 UTC"
std::string format_utc(uint64_t unix_ns);

// "SIGKILL", or "signal 40".
std::string signal_word(uint32_t signal);

// "12.3%". Only all is 100%, and only nothing is 0%.
std::string format_share(Sum part, Sum whole);

// "1.5 MiB in 12 blocks", with the figure of `unit` first.
std::string format_figures(const Figures& figures, View view, Unit unit);

// The size alone: "1.5 MiB", or "1.5 MiB-s" in the spacetime view.
std::string format_size(Sum bytes, View view);

// The figure of `unit` alone: "1.5 MiB", or "12 blocks".
std::string format_figure(Sum figure, View view, Unit unit);

// A figure in `unit` with its sign: "+1.5 MiB", "-12 blocks".
std::string format_change(Change change, View view, Unit unit);

// "1.0 MiB to 2.5 MiB", of two of the table's values.
std::string format_sides(const Table& table, Sum base_value, Sum value);

// " (+/- 1.5 MiB)" at 95%, and " (42 s old)". Empty for figures that are exact, or current.
std::string format_error(const Figures& figures);
std::string format_age(std::optional<uint64_t> age_ns);

}  // namespace alloctrace::report
