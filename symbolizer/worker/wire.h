#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "abi/unwind_rule.h"
#include "base/result.h"
#include "symbolizer/elf_summary.h"
#include "symbolizer/layout/elf_layout.h"

// The bodies of messages. A worker may have been taken over by the file that it read, so what it
// sends is checked here before anyone relies on it.
namespace alloctrace::symbolizer {

inline constexpr size_t kMaxSummaryBytes = size_t{4} << 20;  // layouts too

std::string encode(const InspectRequest& request);
std::string encode(const ElfSummary& summary);
std::string encode(const ElfLayout& layout);
std::string encode(const std::vector<unwind_row>& rows);
std::string encode(const Error& error);

Result<InspectRequest> decode_inspect_request(const std::string& body);
Result<ElfSummary> decode_summary(const std::string& body, const InspectRequest& request);
Result<ElfLayout> decode_layout(const std::string& body);
Result<std::vector<unwind_row>> decode_unwind_table(const std::string& body);
Error decode_error(const std::string& body);

}  // namespace alloctrace::symbolizer
