#pragma once

#include <functional>

#include "symbolizer/module_source.h"

namespace alloctrace::cli {

// Settles which debuginfod servers a command may ask: none when `disabled`, else those of its
// flags, else those of DEBUGINFOD_URLS. The first request to each is told on standard error, after
// a call of `clear_line`, which may come from any thread.
void choose_debuginfod_servers(
    symbolizer::DebugSearch& search, bool disabled,
    const std::function<void()>& clear_line = [] {});

}  // namespace alloctrace::cli
