#include <algorithm>

#include "symbolizer/worker.h"
#include "tests/support/scratch_dir.h"
#include "tests/symbolizer/elf/binutils.h"

namespace alloctrace::symbolizer {
namespace {

using Rows = std::vector<unwind_row>;

Rows table_of(const std::string& path) {
  auto rows = Worker().unwind_table(open_file(path).get());
  EXPECT_TRUE(rows) << path << ": " << rows.error().message;
  return rows.value_or(Rows());
}

unwind_rule rule_at(const Rows& rows, uint64_t offset) {
  const auto after = std::ranges::upper_bound(rows, offset, {}, &unwind_row::file_offset);
  return after == rows.begin() ? unwind_rule{} : after[-1].rule;
}

std::string text_of(const unwind_rule& rule) {
  return fmt::format("kind {} offset {} fp {} bx {}", rule.kind, rule.cfa_offset, rule.fp_slot,
                     rule.bx_slot);
}

// A row of `readelf --debug-dump=frames-interp`, by column.
struct ReadelfRow {
  uint64_t start = 0;
  uint64_t end = 0;
  std::map<std::string, std::string> columns;
};

std::vector<ReadelfRow> readelf_rows(const std::string& path) {
  std::vector<ReadelfRow> rows;
  std::map<std::string, ReadelfRow> initial;  // by CIE
  std::vector<std::string> heading;
  std::string cie;  // empty inside an FDE
  for (auto words : words_of({"/usr/bin/readelf", "-wN", "--debug-dump=frames-interp", path})) {
    std::erase_if(words, [](const std::string& word) { return word[0] == '('; });  // "r9 (r9)"
    if (words[0] == "LOC") {
      heading = words;
    } else if (words.size() > 3 && words[3] == "CIE") {
      cie = words[0];
    } else if (words.size() > 5 && words[3] == "FDE") {
      cie.clear();
      rows.push_back(initial[words[4].substr(4)]);
      rows.back().start = hex(words[5].substr(3));
      rows.back().end = hex(words[5].substr(words[5].find("..") + 2));
    } else if (words.size() == heading.size() && words[0] != "Contents" && words[1] != "ZERO") {
      ReadelfRow row{.start = hex(words[0])};
      for (size_t i = 1; i < words.size(); ++i) row.columns[heading[i]] = words[i];
      if (!cie.empty()) {
        initial[cie] = row;
      } else if (row.start < rows.back().end) {
        row.end = std::exchange(rows.back().end, row.start);
        rows.push_back(row);
      }
    }
  }
  std::erase_if(rows, [](const ReadelfRow& row) { return row.start == row.end; });
  return rows;
}

unwind_rule expected_rule(ReadelfRow row, int word) {
  const std::string prefix = word == 8 ? "r" : "e";
  const auto slot = [&](const std::string& name) -> int8_t {
    const std::string& place = row.columns[prefix + name];
    if (place.empty() || place == "u" || place == "s") return UNWIND_SLOT_UNCHANGED;
    const int words = place[0] == 'c' ? std::stoi(place.substr(1)) / word : 0;
    return static_cast<int8_t>(words != 0 && std::abs(words) < 128 ? words : UNWIND_SLOT_LOST);
  };
  const std::map<std::string, uint8_t> kinds = {
      {prefix + "sp", UNWIND_SP}, {prefix + "bp", UNWIND_FP}, {prefix + "bx", UNWIND_BX}};
  const std::string cfa = row.columns["CFA"];
  if (row.columns["ra"] == "u") return {.kind = UNWIND_ROOT};
  if (row.columns["ra"] != fmt::format("c-{}", word) || !kinds.contains(cfa.substr(0, 3)) ||
      slot("sp") != UNWIND_SLOT_UNCHANGED) {
    return {.kind = UNWIND_UNSUPPORTED};
  }
  return {std::stoi(cfa.substr(3)), kinds.at(cfa.substr(0, 3)), slot("bp"), slot("bx")};
}

// Returns how many rows of each kind there are.
std::map<int, int> expect_agreement_with_readelf(const std::string& path) {
  SCOPED_TRACE(path);
  const Rows rows = table_of(path);
  const LoadHeaders headers(path);
  const std::string image = contents(path);
  const int word = image[EI_CLASS] == ELFCLASS64 ? 8 : 4;
  uint64_t covered = 0;
  for (const ReadelfRow& row : readelf_rows(path)) {
    covered += row.end - row.start;
    if (row.columns.at("CFA") == "exp") continue;  // readelf does not say which
    const uint64_t offset = headers.offset_of(row.start);
    unwind_rule expected = expected_rule(row, word);
    if (path == kLibc && image.compare(offset, 3, "\x48\x89\xdc") == 0 &&
        expected.kind == UNWIND_SP && expected.cfa_offset == 8) {
      expected = {.kind = UNWIND_ROOT};  // __start_context, and the byte before it
      ++covered;
    }
    EXPECT_EQ(text_of(rule_at(rows, offset)), text_of(expected)) << std::hex << row.start;
    EXPECT_EQ(text_of(rule_at(rows, offset + (row.end - row.start) - 1)), text_of(expected))
        << std::hex << row.end;
    if (::testing::Test::HasFailure()) return {};
  }

  std::map<int, int> kinds;
  uint64_t bytes_with_rules = 0;
  for (size_t i = 0; i + 1 < rows.size(); ++i) {
    if (rows[i].rule.inferred != 0) continue;
    ++kinds[rows[i].rule.kind];
    EXPECT_NE(std::memcmp(&rows[i].rule, &rows[i + 1].rule, sizeof(unwind_rule)), 0);
    if (rows[i].rule.kind != UNWIND_NONE) {
      bytes_with_rules += rows[i + 1].file_offset - rows[i].file_offset;
    }
  }
  EXPECT_EQ(bytes_with_rules, covered);
  return kinds;
}

TEST(UnwindTable, AgreesWithReadelfOnLibc) {
  auto kinds = expect_agreement_with_readelf(kLibc);
  EXPECT_GT(kinds[UNWIND_SP], 10'000);
  EXPECT_EQ(kinds[UNWIND_SIGNAL], 1);
  EXPECT_EQ(kinds[UNWIND_PLT], 1);
  EXPECT_GT(expect_agreement_with_readelf("/lib64/ld-linux-x86-64.so.2")[UNWIND_BX], 0);
}

TEST(UnwindTable, AgreesWithReadelfOnCompiledCode) {
  for (const char* name : {"frames_bfd", "frames_lld", "frames_i386", "frames_debug"}) {
    auto kinds = expect_agreement_with_readelf(fixture(name));
    EXPECT_GT(kinds[UNWIND_REALIGNED], 0) << name;
    EXPECT_EQ(kinds[UNWIND_ROOT], 1) << name;
  }
}

TEST(UnwindTable, HasTheRulesThatTheFixtureStates) {
  const std::map<std::string, unwind_rule> expected = {
      {"plain", {8, UNWIND_SP}},
      {"from_bx", {32, UNWIND_BX, 0, -4}},
      {"after_epilogue", {8, UNWIND_SP}},
      {"restored", {32, UNWIND_BX, 0, -4}},
      {"registers_lost", {32, UNWIND_BX, UNWIND_SLOT_LOST, UNWIND_SLOT_LOST}},
      {"from_r10", {0, UNWIND_UNSUPPORTED}},
      {"moved_return_address", {0, UNWIND_UNSUPPORTED}},
      {"outermost", {0, UNWIND_ROOT}},
      {"uncovered", {0, UNWIND_NONE}},
      {"realigned", {-8, UNWIND_REALIGNED, 0, -2}},
      {"before_context_root", {0, UNWIND_ROOT}},
      {"context_root", {0, UNWIND_ROOT}},
      {"frees_array", {16, UNWIND_FP}}};
  const auto labels = code_labels(fixture("rules"));
  const Rows rows = table_of(fixture("rules"));
  for (const auto& [label, rule] : expected) {
    EXPECT_EQ(text_of(rule_at(rows, labels.at(label))), text_of(rule)) << label;
  }
}

TEST(UnwindTable, FollowsThePushInPltEntriesThatStartWithEndbr) {
  const std::string path = fixture("frames_ibt");
  const Rows rows = table_of(path);
  const LoadHeaders headers(path);
  int pushes = 0;
  const auto lines = words_of({"/usr/bin/objdump", "-d", "--no-show-raw-insn", "-j.plt", path});
  for (size_t i = 0; i + 1 < lines.size(); ++i) {
    if (lines[i].size() != 3 || lines[i][1] != "push" || lines[i][2][0] != '$') continue;
    ++pushes;
    EXPECT_EQ(text_of(rule_at(rows, headers.offset_of(hex(lines[i][0])))), text_of({8, UNWIND_SP}));
    EXPECT_EQ(text_of(rule_at(rows, headers.offset_of(hex(lines[i + 1][0])))),
              text_of({16, UNWIND_SP}));
  }
  EXPECT_GT(pushes, 2);
}

TEST(UnwindTable, NeedsNoSectionHeaders) {
  const testing::ScratchDir scratch;
  for (const std::string& path : {std::string(kLibc), fixture("rules"), fixture("frames_lld")}) {
    const Rows whole = table_of(path);
    const Rows bare = table_of(scratch.write("bare", without_section_headers(contents(path))));
    ASSERT_FALSE(whole.empty());
    for (const unwind_row& row : whole) {
      if (row.rule.inferred != 0 || row.rule.kind == UNWIND_NONE) continue;
      ASSERT_EQ(text_of(rule_at(bare, row.file_offset)), text_of(row.rule)) << row.file_offset;
    }
  }
}

TEST(InferredRules, AreThoseThatTheFixtureStates) {
  const std::map<std::string, unwind_rule> expected = {
      {"at_leaf", {8, UNWIND_SP}},
      {"at_saves", {48, UNWIND_SP, -2, -3}},
      {"at_tail_call", {8, UNWIND_SP}},
      {"at_cold", {48, UNWIND_SP, -2, -3}},
      {"at_called_by_pointer", {8, UNWIND_SP}},
      {"at_after_its_push", {16, UNWIND_SP, 0, -2}},
      {"at_variable_frame", {16, UNWIND_FP, -2}},
      {"at_after_leave", {8, UNWIND_SP}},
      {"at_case", {48, UNWIND_SP}},
      {"at_case_without_exit", {0, UNWIND_UNSUPPORTED}},
      {"at_unbalanced", {0, UNWIND_UNSUPPORTED}},
      {"at_other_stack", {0, UNWIND_UNSUPPORTED}},
      {"at_thread_start", {0, UNWIND_ROOT}},
      {"at_before_trampoline", {160, UNWIND_SIGNAL}},
      {"at_trampoline", {160, UNWIND_SIGNAL}}};
  const auto labels = code_labels(fixture("no_rules"));
  const Rows rows = table_of(fixture("no_rules"));
  for (const auto& [label, rule] : expected) {
    EXPECT_EQ(text_of(rule_at(rows, labels.at(label))), text_of(rule)) << label;
  }
}

// The compiler's rules go on naming a register's slot after it has been popped.
bool is_same_slot(int8_t inferred, int8_t stated) {
  return inferred == stated || inferred == UNWIND_SLOT_UNCHANGED || inferred == UNWIND_SLOT_LOST;
}

TEST(InferredRules, AgreeWithTheCompilersOnceThoseAreRemoved) {
  const testing::ScratchDir scratch;
  for (const char* path :
       {"/lib64/ld-linux-x86-64.so.2", "/usr/lib/x86_64-linux-gnu/libelf.so.1"}) {
    words_of({"/usr/bin/objcopy", "--rename-section", ".eh_frame=.unused", "--rename-section",
              ".eh_frame_hdr=.unused_hdr", path, scratch.path("bare")});
    std::string image = contents(scratch.path("bare"));
    const std::string_view index_header("\x50\xe5\x74\x64", 4);  // PT_GNU_EH_FRAME
    image.replace(image.find(index_header), index_header.size(), index_header.size(), '\0');
    const Rows inferred = table_of(scratch.write("bare", image));
    size_t stated = 0;
    size_t found = 0;
    for (const auto& [offset, rule] : table_of(path)) {
      if (rule.kind != UNWIND_SP || rule.inferred != 0) continue;
      ++stated;
      const unwind_rule other = rule_at(inferred, offset);
      if (other.kind != UNWIND_SP) continue;
      ++found;
      ASSERT_EQ(other.inferred, 1);
      EXPECT_TRUE(other.cfa_offset == rule.cfa_offset &&
                  is_same_slot(other.fp_slot, rule.fp_slot) &&
                  is_same_slot(other.bx_slot, rule.bx_slot))
          << path << std::hex << " at " << offset << ": " << text_of(other) << ", not "
          << text_of(rule);
    }
    EXPECT_GT(found, stated * 9 / 10) << path;
  }
}

}  // namespace
}  // namespace alloctrace::symbolizer
