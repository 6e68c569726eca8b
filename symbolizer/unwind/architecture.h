#pragma once

#include <optional>
#include <string_view>

#include "abi/unwind_rule.h"
#include "symbolizer/unwind/frame_state.h"

// What compiling an unwind table needs to know of a processor. Each architecture implements it in
// a file of its own.
namespace alloctrace::symbolizer {

std::optional<FrameRegisters> frame_registers(uint16_t elf_machine, unsigned word_bytes);

unwind_rule compact_rule(const FrameState& state, bool is_signal_frame,
                         const FrameRegisters& registers);

// If `state` is that of a lazy PLT: how far into each entry its index has been pushed.
std::optional<uint64_t> plt_push_end(const FrameState& state, const FrameRegisters& registers);

// Whether a function that starts with `code`, under the rule `first`, is the caller that
// makecontext() fakes. It has no symbol, and glibc does not mark it as outermost.
bool is_context_root(std::string_view code, const unwind_rule& first,
                     const FrameRegisters& registers);

}  // namespace alloctrace::symbolizer
