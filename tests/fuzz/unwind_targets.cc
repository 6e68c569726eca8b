#include <elf.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <span>
#include <string>

#include "abi/unwind_step.h"
#include "symbolizer/elf/byte_reader.h"
#include "symbolizer/elf/frame_entries.h"
#include "symbolizer/unwind/unwind_table.h"
#include "symbolizer/worker/wire.h"
#include "tests/fuzz/target.h"

// Every address but the lowest is readable, and holds a part of `bytes`.
struct unwind_memory {
  std::string_view bytes;
};

static int unwind_read(unwind_memory* memory, __u64 address, __u32 bytes, __u64* word) {
  if (address < 64 || memory->bytes.empty()) return 0;
  *word = alloctrace::symbolizer::ByteReader(memory->bytes.substr(address % memory->bytes.size()))
              .word(bytes);
  return 1;
}

namespace alloctrace::fuzz {
namespace {

using symbolizer::ByteReader;

void walk_stack(unwind_walk walk, std::span<const unwind_rule> rules, std::string_view stack) {
  unwind_memory memory{stack};
  std::array<__u64, UNWIND_MAX_FRAMES> frames{};
  walk.end = UNWIND_GOING;
  for (size_t steps = 0; walk.end == UNWIND_GOING; ++steps) {
    require(steps <= UNWIND_MAX_FRAMES, "a walk ends");
    const unwind_rule rule = rules[steps % rules.size()];
    const __u64 sp = walk.sp;
    unwind_frame(&walk, rule, &memory, frames.data());
    const bool may_go_down = rule.kind == UNWIND_NONE || rule.kind == UNWIND_SIGNAL;
    require(walk.end != UNWIND_GOING || may_go_down || walk.sp > sp, "a rule leads up the stack");
  }
  require(walk.end <= UNWIND_END_UNREADABLE, "a walk says why it ended");
}

// The input is a walk's state, four rules and a stack.
void fuzz_unwind_step(std::string_view input) {
  ByteReader reader(input);
  auto walk = reader.read<unwind_walk>();
  walk.word_bytes = walk.word_bytes % 2 == 0 ? 8 : 4;
  const auto rules = reader.read<std::array<unwind_rule, 4>>();
  walk_stack(walk, rules, reader.rest());
}

// A library without section headers, whose one segment is code and ends in `eh_frame`. Addresses
// that count back from there, as a linker's do, lie in it.
std::string library_around(std::string_view eh_frame) {
  constexpr uint32_t kTableAt = 0x4000;
  struct Headers {
    Elf64_Ehdr file;
    Elf64_Phdr code, index;
    uint8_t version, pointer_encoding, count_encoding, entry_encoding;
    uint32_t pointer;
  };
  const uint64_t size = kTableAt + eh_frame.size();
  const Headers headers{
      .file = {.e_ident = {ELFMAG0, 'E', 'L', 'F', ELFCLASS64, ELFDATA2LSB, EV_CURRENT},
               .e_type = ET_DYN,
               .e_machine = EM_X86_64,
               .e_version = EV_CURRENT,
               .e_phoff = offsetof(Headers, code),
               .e_phentsize = sizeof(Elf64_Phdr),
               .e_phnum = 2},
      .code = {.p_type = PT_LOAD, .p_flags = PF_X, .p_filesz = size, .p_memsz = size},
      .index = {.p_type = PT_GNU_EH_FRAME, .p_vaddr = offsetof(Headers, version)},
      .version = 1,
      .pointer_encoding = 0x03,  // four bytes
      .count_encoding = 0xff,    // absent
      .pointer = kTableAt};
  std::string image(kTableAt, '\0');
  std::memcpy(image.data(), &headers, sizeof headers);
  return image.append(eh_frame);
}

void fuzz_eh_frame(std::string_view input) {
  const auto file = symbolizer::ElfFile::open(memory_file(library_around(input)).get());
  require(file.has_value(), "the library opens");
  const symbolizer::FrameEntries entries(*file);
  for (const symbolizer::FrameEntry& entry : entries.all()) {
    require(entries.find(entry.start) == &entry, "entries are sorted, disjoint and not empty");
    entries.landing_pads(entry);
  }
  const auto rows = symbolizer::compile_unwind_table(*file);
  if (!rows || rows->empty()) return;
  require(symbolizer::decode_unwind_table(symbolizer::encode(*rows)).has_value(),
          "the worker's parent accepts the table");
  std::vector<unwind_rule> rules;
  for (const unwind_row& row : *rows) rules.push_back(row.rule);
  walk_stack({.ip = 1, .sp = 0x1000, .fp = 0x1100, .bx = 0x1200, .word_bytes = 8}, rules, input);
}

const Target kUnwindStep("unwind_step", fuzz_unwind_step);
const Target kEhFrame("eh_frame", fuzz_eh_frame);

}  // namespace
}  // namespace alloctrace::fuzz
