#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "report/views.h"

// Parts of sentences that several formats share.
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

// "SIGKILL", or "signal 40".
std::string signal_word(uint32_t signal);

}  // namespace alloctrace::report
