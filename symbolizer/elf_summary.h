#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "abi/usdt_argument.h"
#include "base/addresses.h"

namespace alloctrace::symbolizer {

// A PT_LOAD header, unrounded.
struct Segment {
  FileOffset offset;
  ElfAddress address;
  uint64_t file_bytes = 0;
  uint64_t memory_bytes = 0;
  uint32_t flags = 0;  // PF_R, PF_W, PF_X

  bool is_executable() const { return (flags & 1) != 0; }
};

// An instruction of a prologue, in a form that can run at another address.
struct MovedInstruction {
  uint8_t offset = 0;  // of the one that it stands for, from the prologue's start
  std::string code;
  // Where `code` has a 32-bit distance from its own end, or 0; and what that is to lead to, from
  // the prologue's start.
  uint8_t link_at = 0;
  int64_t link_target = 0;
  std::optional<int32_t> stack_growth = 0;  // absent if it is not known
  std::optional<uint8_t> saved_register;    // that it pushes, as DWARF numbers them
};

inline constexpr size_t kJumpBytes = 5;
inline constexpr size_t kMaxPrologueBytes = 48;
inline constexpr size_t kMaxMovedBytes = 96;

// A function's first instructions, the last of which a jump can replace. No branch leads into them.
struct Prologue {
  FileOffset start;  // the function's entry, or where a jump there leads
  std::string code;
  // These come before the jump. Once the stack pointer is put back they can be run again.
  uint8_t kept_bytes = 0;
  int32_t kept_stack_growth = 0;
  std::vector<MovedInstruction> moved;  // all of them, then a jump to the rest of the function
};

// A function that the file defines, and where it can be probed.
struct Function {
  std::string name;
  FileOffset entry;

  // The first instruction that the kernel emulates, provided that every call reaches it exactly
  // once with the arguments, the stack pointer and the callee-saved registers as they were on
  // entry. Otherwise `entry`.
  FileOffset probe;

  // Every `ret` that a call can leave by, following jumps into the file's other functions. Empty if
  // there are too many of those.
  std::vector<FileOffset> returns;
  // Jumps to memset or memcpy, which return their first argument.
  std::vector<FileOffset> tail_calls;
  bool has_unfollowed_exit = false;  // it may also leave in a way that is not listed
  bool probe_is_on_call = false;

  std::optional<Prologue> prologue;
  bool only_forwards = false;  // it is a jump to another file's function
  bool calls_listed = false;   // it calls, or goes on into, another of the requested functions

  // Only for one that is traced: the requested functions and markers that it calls, its own or
  // imported, by way of any of the file's other functions. Empty if there are too many of those.
  std::vector<std::string> reaches;
};

inline constexpr size_t kMaxUsdtProbes = 4096;
inline constexpr size_t kMaxUsdtArguments = 12;

struct UsdtProbe {
  std::string provider;
  std::string name;
  FileOffset offset;     // of its nop
  FileOffset semaphore;  // 0 when it has none
  // Up to the first that cannot be read. None if the probe cannot be used at all.
  std::vector<usdt_argument> arguments;
  std::string problem;  // why some are left out
};

struct InspectRequest {
  std::vector<std::string> functions;  // exact, mangled names, without symbol versions
  std::vector<std::string> markers;    // symbols of any type whose presence tells what this is
  std::vector<std::string> providers;  // of USDT probes
  std::vector<std::string> traced;     // those of `functions` whose calls are to be followed
  // Where a stripped file's symbols are looked for, beside the usual places. Not sent to the
  // worker.
  std::vector<std::string> debug_dirs;
};

struct ElfSummary {
  std::string build_id;  // lower-case hexadecimal
  std::string soname;
  bool is_64_bit = true;
  bool is_go = false;
  bool has_interpreter = false;
  bool needs_ptrace = false;  // a program that calls it, or a sanitizer's runtime
  std::vector<Segment> segments;
  std::vector<Function> functions;   // those requested that are defined, local ones too
  std::vector<std::string> markers;  // those requested that are defined
  std::vector<UsdtProbe> usdt_probes;
};

// False for figures that no address space or file could hold. Sums of the others cannot overflow.
bool is_plausible(const Segment& segment);

// Through the executable segment that holds `offset`.
std::optional<ElfAddress> to_elf_address(const std::vector<Segment>& segments, FileOffset offset);

}  // namespace alloctrace::symbolizer
