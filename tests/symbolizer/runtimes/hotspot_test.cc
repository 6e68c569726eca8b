// The real JVMs are in tests/e2e/runtimes. This has what they cannot be made to show on demand.
#include "abi/runtimes/hotspot.h"

#include <gmock/gmock.h>

#include <map>
#include <random>

#include "symbolizer/runtimes/hotspot_code_cache.h"
#include "symbolizer/runtimes/hotspot_method.h"
#include "symbolizer/runtimes/hotspot_nmethod.h"

namespace alloctrace::symbolizer {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using namespace std::string_literals;

class JvmMemory final : public TargetMemory {
 public:
  std::string read(uint64_t address, size_t count) const override {
    ++reads;
    return address < bytes.size() ? bytes.substr(address, count) : "";
  }

  void put_bytes(uint64_t address, const std::string& data) {
    bytes.replace(address, data.size(), data);
  }

  template <class T = uint64_t>
  void put(uint64_t address, std::type_identity_t<T> value) {
    std::memcpy(&bytes[address], &value, sizeof value);
  }

  std::string bytes = std::string(0x10000, '\0');
  mutable size_t reads = 0;
};

const JvmMemory* walked_jvm = nullptr;

// A JVM in which a.B.inner is inlined into a.B.outer.
class FakeJvm : public ::testing::Test {
 protected:
  static constexpr uint64_t kClass = 0x100, kPool = 0x200, kOuter = 0x400, kInner = 0x600;
  static constexpr uint64_t kCache = 0x4000, kMap = 0x3000, kStack = 0x9000;
  static constexpr uint64_t kBlob = kCache + 0x1010, kCode = kBlob + 0x100, kScopes = kBlob + 0x300;
  static constexpr uint64_t kReturn = kCode + 0x40, kStub = kCache + 0x2010;

  FakeJvm() {
    walked_jvm = &memory_;
    fields_.version = 17;
    fields_.block_bytes = 16, fields_.block_used = 8;
    fields_.blob_kind = 0, fields_.blob_frame_words = 4, fields_.blob_code = 8;
    fields_.blob_frame_complete = 16, fields_.nmethod_compile_id = 20, fields_.nmethod_method = 24;
    fields_.nmethod_pcs = 32, fields_.nmethod_pcs_end = 36, fields_.nmethod_scopes = 40;
    fields_.nmethod_metadata = 48, fields_.nmethod_stubs = 52, fields_.nmethod_original_pc = 56;
    fields_.pc_bytes = 8, fields_.pc_scope = 4, fields_.kind_of_nmethod = 7;
    fields_.const_size = 8, fields_.const_flags = 12, fields_.const_code_size = 16;
    fields_.const_name = 18, fields_.const_bytes = 24, fields_.has_lines = 1;
    fields_.pool_length = 8, fields_.pool_source_file = 12, fields_.pool_bytes = 16;
    fields_.symbol_hash = 2, fields_.symbol_text = 4;
    fields_.sender_words = -1, fields_.last_sp_words = -2;

    memory_.put(kClass, add_symbol("a/B"));
    memory_.put(kPool, kClass);
    memory_.put<uint32_t>(kPool + 8, 4);
    memory_.put<uint16_t>(kPool + 12, 1);
    memory_.put(kPool + 24, add_symbol("B.java"));
    // Line 300 from index 0, 302 from 4, and 290 from 10.
    add_method(kOuter, 2, "outer", "\xff\x00\xd8\x06\x22\xff\x0c\x17"s);
    add_method(kInner, 3, "inner", "\x05");
    add_nmethod();
    add_block(kStub, 4);
    add_code_cache();
  }

  uint64_t add_symbol(const std::string& text) {
    next_symbol_ += 0x40;
    memory_.put<uint16_t>(next_symbol_, text.size());
    memory_.put_bytes(next_symbol_ + 4, text);
    return next_symbol_;
  }

  void add_method(uint64_t at, uint16_t index, const std::string& name, const std::string& lines) {
    const uint64_t constant = at + 0x20;
    memory_.put(at, constant);
    memory_.put(constant, kPool);
    memory_.put<uint32_t>(constant + 8, 8);
    memory_.put<uint16_t>(constant + 12, 1);
    memory_.put<uint16_t>(constant + 16, 16);
    memory_.put<uint16_t>(constant + 18, index);
    memory_.put_bytes(constant + 24 + 16, lines);
    memory_.put(kPool + 16 + 8 * index, add_symbol(name));
  }

  void add_block(uint64_t blob, uint8_t segments) {
    memory_.put(blob - 16, segments);
    memory_.put<uint8_t>(blob - 8, 1);
    for (uint8_t i = 0; i < segments; ++i)
      memory_.put<uint8_t>(kMap + (blob - kCache) / 128 + i, i);
  }

  void add_nmethod() {
    add_block(kBlob, 8);
    for (const auto& [offset, value] : std::map<uint64_t, uint32_t>{{0, 7},
                                                                    {4, 6},
                                                                    {8, kCode},
                                                                    {16, 12},
                                                                    {20, 99},
                                                                    {24, kOuter},
                                                                    {32, 0x280},
                                                                    {36, 0x288},
                                                                    {40, kScopes},
                                                                    {48, 0x260},
                                                                    {52, 0x200},
                                                                    {56, 8},
                                                                    {0x260, kOuter},
                                                                    {0x268, kInner},
                                                                    {0x280, kReturn - kCode},
                                                                    {0x284, 4}}) {
      memory_.put<uint32_t>(kBlob + offset, value);
    }
    memory_.put_bytes(kScopes + 1, "\x00\x01\x06\x01\x02\x01"s);
  }

  void add_code_cache() {
    fields_.code_start = 0x2000, fields_.code_end = 0x2008, fields_.call_stub_return = 0x2010;
    fields_.heaps = 0x2018, fields_.interpreter = 0x2020;
    fields_.array_data = 8, fields_.queue_end = 8, fields_.space_end = 8;
    fields_.heap_segment_map = 16, fields_.heap_segment_bits = 32;
    for (const auto& [address, value] : std::map<uint64_t, uint64_t>{{0x2000, kCache},
                                                                     {0x2008, kCache + 0x4000},
                                                                     {0x2010, kCache + 0x900},
                                                                     {0x2018, 0x2100},
                                                                     {0x2100, 1},
                                                                     {0x2108, 0x2110},
                                                                     {0x2110, 0x2200},
                                                                     {0x2200, kCache},
                                                                     {0x2208, kCache + 0x4000},
                                                                     {0x2210, kMap},
                                                                     {0x2220, 7},
                                                                     {0x2020, 0x2300},
                                                                     {0x2300, kCache},
                                                                     {0x2308, 0x800}}) {
      memory_.put(address, value);
    }
  }

  std::vector<std::string> names(uint64_t pc, uint16_t compile_id = 99, bool takes_next = false) {
    const runtime_frame frame{kBlob, static_cast<uint32_t>(pc - kBlob), compile_id};
    std::vector<std::string> found;
    for (const SourceFrame& call : name_compiled_frame(memory_, fields_, frame, takes_next))
      found.push_back(fmt::format("{} {}:{}", call.function, call.file, call.line));
    return found;
  }

  unwind_rule step(uint64_t ip, bool interrupted) {
    const hotspot_layout layout = read_hotspot_layout(memory_, fields_).value();
    const unwind_walk walk{.ip = ip, .sp = kStack, .fp = kStack + 0x80, .interrupted = interrupted};
    return hotspot_frame(&layout, &walk, interrupted ? ip : ip - 1, &frame_);
  }

  JvmMemory memory_;
  HotSpotFields fields_{};
  runtime_frame frame_{};
  uint64_t next_symbol_ = 0x1000;
};

TEST_F(FakeJvm, NamesInlinedCallsOnlyWhereTheyAreKnown) {
  EXPECT_THAT(names(kReturn - 1), ElementsAre("a.B.inner B.java:5", "a.B.outer B.java:302"));
  EXPECT_THAT(names(kReturn - 9), ElementsAre("a.B.outer B.java:0"));
  EXPECT_EQ(names(kReturn - 9, 99, true), names(kReturn - 1));
}

TEST_F(FakeJvm, FindsLinesThatGoBackAndNoneBeyondTheCode) {
  const JavaMethod method(memory_, fields_, kOuter);
  for (const auto& [index, line] : {std::pair{3, 300U}, {4, 302U}, {15, 290U}, {16, 0U}})
    EXPECT_EQ(method.frame_at(index).value_or(SourceFrame{.line = 1}).line, line) << index;
}

TEST_F(FakeJvm, GivesNoNameForCodeThatWasFreedOrReplaced) {
  EXPECT_THAT(names(kReturn - 1, 98), IsEmpty());
  memory_.put<uint8_t>(kBlob - 8, 0);
  EXPECT_THAT(names(kReturn - 1), IsEmpty());
}

TEST_F(FakeJvm, GivesNoNameForScopesThatLoopOrEndInAnotherMethod) {
  memory_.put_bytes(kScopes + 1, "\x04");
  EXPECT_THAT(names(kReturn - 1), IsEmpty());
  memory_.put_bytes(kScopes + 1, "\x00\x02"s);
  EXPECT_THAT(names(kReturn - 1), IsEmpty());
}

TEST_F(FakeJvm, TellsAMethodFromTheNextAtItsAddress) {
  memory_.put(kStack + 0x80 - 24, kOuter);
  memory_.put(kStack + 0x88, kReturn);
  ASSERT_EQ(step(kCache + 8, false).kind, UNWIND_EXTENDED);
  EXPECT_EQ(JavaMethod(memory_, fields_, frame_.object).version(), frame_.version);
  memory_.put<uint16_t>(memory_.value(kClass) + 2, 1234);
  EXPECT_NE(JavaMethod(memory_, fields_, frame_.object).version(), frame_.version);
}

TEST_F(FakeJvm, EndsAWalkInAnInterpretedMethodThatHasNoFrameYet) {
  memory_.put(kStack + 0x88, kReturn);
  EXPECT_EQ(step(kCache + 8, true).kind, UNWIND_EXTENDED);
  memory_.put(kStack + 0x80 - 16, kStack + 8);
  EXPECT_EQ(step(kCache + 8, true).kind, UNWIND_UNSUPPORTED);
  EXPECT_EQ(frame_.kind, 0);
}

TEST_F(FakeJvm, LeavesAPrologueOnlyFromItsStackBang) {
  memory_.put(kStack, kReturn);
  memory_.put(kStack + 40, kReturn);
  memory_.put_bytes(kCode, "\x89\x84\x24\x00\xc0\xfe\xff\x55"s);
  EXPECT_EQ(step(kCode, true).cfa_offset, 8);
  EXPECT_EQ(step(kCode + 7, true).kind, UNWIND_UNSUPPORTED);
  EXPECT_EQ(step(kCode + 12, true).cfa_offset, 48);
}

TEST_F(FakeJvm, FollowsTheFramePointerOfAStubOnlyIfTheFrameIsItsOwn) {
  memory_.put(kStack + 0x88, kReturn);
  memory_.put<uint8_t>(kReturn - 5, 0xe8);
  memory_.put<uint32_t>(kReturn - 4, kStub + 0x80 - kReturn);
  EXPECT_EQ(step(kStub + 0x90, true).kind, UNWIND_FP);
  memory_.put<uint32_t>(kReturn - 4, 0);
  EXPECT_EQ(step(kStub + 0x90, true).kind, UNWIND_UNSUPPORTED);
}

TEST_F(FakeJvm, EndsAWalkWhereTheSegmentMapLeadsNowhere) {
  memory_.put(kStack + 40, kReturn);
  EXPECT_EQ(step(kReturn, false).kind, UNWIND_SP);
  for (const char filler : {'\x01', '\xff'}) {
    memory_.put_bytes(kMap - 0x100, std::string(0x200, filler));
    EXPECT_EQ(step(kReturn, false).kind, UNWIND_UNSUPPORTED);
  }
}

TEST_F(FakeJvm, SaysWhyAVersionOrALayoutIsUnknown) {
  const VmStructs structs{{"Abstract_VM_Version::_vm_major_version", 0x10}};
  memory_.put(0x10, kNewestHotSpot + 1);
  EXPECT_THAT(find_hotspot_fields(memory_, structs).error().message, HasSubstr("only versions 11"));
  memory_.put(0x10, 17);
  EXPECT_THAT(find_hotspot_fields(memory_, structs).error().message, HasSubstr("CodeCache::"));
  memory_.put(0x2100, 4);
  EXPECT_THAT(read_hotspot_layout(memory_, fields_).error().message, HasSubstr("4 heaps"));
}

TEST_F(FakeJvm, ReadsLittleOfMemoryThatIsDamaged) {
  const std::string whole = memory_.bytes;
  std::vector<size_t> used;
  for (size_t at = 0; at < whole.size(); ++at) {
    if (whole[at] != 0) used.push_back(at);
  }
  std::mt19937 random(1);
  for (int round = 0; round < 2000; ++round) {
    memory_.bytes = whole;
    for (int i = 0; i < 3; ++i)
      memory_.put<uint8_t>(used[random() % used.size()] + random() % 4, random());
    memory_.reads = 0;
    names(kReturn - 1, 99, true);
    if (read_hotspot_layout(memory_, fields_)) step(kReturn, round % 2 == 0);
    ASSERT_LT(memory_.reads, 32 * kMaxInlinedCalls);
  }
}

TEST(VmStructs, EndEvenIfTheTablesDoNot) {
  class Endless final : public TargetMemory {
    std::string read(uint64_t address, size_t bytes) const override {
      return address == 8 ? "\x30\0\0\0\0\0\0\0"s : std::string(bytes, 'x');
    }
  };
  EXPECT_EQ(read_vm_structs(Endless(), {{"Structs", 16}, {"StructEntryArrayStride", 8}}).size(), 1);
}

}  // namespace
}  // namespace alloctrace::symbolizer

static __u64 runtime_word(__u64 address) {
  return alloctrace::symbolizer::walked_jvm->value(address);
}
