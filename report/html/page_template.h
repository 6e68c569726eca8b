#pragma once

#include <string_view>

namespace alloctrace::report {

// The whole page but for its data. The build makes these from page/: see assemble.cmake.
extern const std::string_view kPageBeforeData;
extern const std::string_view kPageAfterData;

}  // namespace alloctrace::report
