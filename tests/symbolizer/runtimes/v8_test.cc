#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <map>
#include <random>

#include "symbolizer/elf/byte_reader.h"
#include "symbolizer/runtimes/runtime.h"
#include "symbolizer/runtimes/v8_tables.h"

namespace alloctrace::symbolizer {
namespace {

using ::testing::HasSubstr;
using namespace std::string_view_literals;

// The figures are those of V8 13.6.
enum V8TestType {
  kTwoByteString = 32,
  kOneByteString = 40,
  kConsString = 41,
  kSlicedString = 43,
  kThinString = 45,
  kScriptType = 167,
  kBytecodeType = 186,
  kCodeType = 187,
  kStreamType = 192,
  kArrayType = 205,
  kByteArrayType = 217,
  kSharedType = 282,
};

void set_v8_constant(proto::RuntimeFile& file, const std::string& name, int value) {
  (*file.mutable_symbols())[name].set_data(&value, sizeof value);
}

proto::RuntimeFile v8_file() {
  proto::RuntimeFile file;
  set_v8_constant(file, "_ZN2v88internal7Version6major_E", 13);
  set_v8_constant(file, "_ZN2v88internal7Version6minor_E", 6);
  const std::map<std::string, int> constants{
      {"TaggedSize", 8},
      {"CodeKindBaseline", 10},
      {"scopeinfo_idx_first_vars", 5},
      {"off_fp_context_or_frame_type", -8},
      {"off_fp_function", -16},
      {"off_fp_bytecode_offset", -40},
      {"class_Map__instance_type__uint16_t", 12},
      {"class_JSFunction__shared__SharedFunctionInfo", 32},
      {"class_SharedFunctionInfo__flags__int", 56},
      {"class_BytecodeArray__data__uintptr_t", 64},
      {"type_JSFunction__JS_FUNCTION_TYPE", 2065},
      {"type_SharedFunctionInfo__SHARED_FUNCTION_INFO_TYPE", kSharedType},
      {"type_ScopeInfo__SCOPE_INFO_TYPE", 280},
      {"type_Script__SCRIPT_TYPE", kScriptType},
      {"type_DebugInfo__DEBUG_INFO_TYPE", 154},
      {"type_BytecodeArray__BYTECODE_ARRAY_TYPE", kBytecodeType},
      {"type_InterpreterData__INTERPRETER_DATA_TYPE", 188},
      {"type_Code__CODE_TYPE", kCodeType},
      {"type_InstructionStream__INSTRUCTION_STREAM_TYPE", kStreamType},
      {"type_ByteArray__BYTE_ARRAY_TYPE", kByteArrayType}};
  for (const auto& [name, value] : constants) set_v8_constant(file, "v8dbg_" + name, value);
  return file;
}

// One function, `hold` in app.js, with its bytecode and with code that has inlined it into itself.
// References are tagged, as V8 has them.
class V8Frames : public ::testing::Test, public TargetMemory {
 protected:
  static constexpr uint64_t kStart = 0x10000;

  V8Frames() {
    put(meta_map_, 0, meta_map_);
    script_ = object(kScriptType,
                     {text("one\ntwo\r\nthree\rfour"), text("app.js"), 0, 0, 0, 0, 0, integer(7)});
    // Character 4 from offset 0, and 15 from offset 2.
    const uint64_t bytecode = object(kBytecodeType, {integer(4), 0, bytes("\x02\x14\x04\x2c")});
    shared_ = object(kSharedType, {bytecode, 0, text("hold"), 0, script_, 0, integer(3)});
    // Character 9 in the first inlined call, which is at character 0.
    const uint64_t positions = bytes("\x02\xa8\x80\x80\x80\x10");
    inlinings_ = bytes("\x02\0\0\0\0\0\0\0\xff\xff\xff\xff\0\0\0\0"sv);
    const uint64_t data =
        object(kArrayType, {integer(9), 0, 0, 0, 0, 0, 0, 0, shared_, inlinings_});
    const uint64_t code = object(kCodeType, {data, positions, 0, 0, 0, integer(12), 16});
    pc_ = object(kStreamType, {code, 0, 0, 0, 0}) + 40;
  }

  std::string read(uint64_t address, size_t count) const override {
    ++reads_;
    return std::string(clamped(heap_, address - kStart, count));
  }

  static uint64_t integer(uint64_t value) { return value << 32; }

  void put(uint64_t object, uint64_t offset, uint64_t word) {
    std::memcpy(&heap_[object - 1 - kStart + offset], &word, sizeof word);
  }

  uint64_t add(const std::vector<uint64_t>& words, std::string_view tail = "") {
    const uint64_t added = kStart + heap_.size() + 1;
    heap_.append(reinterpret_cast<const char*>(words.data()), words.size() * 8).append(tail);
    heap_.resize((heap_.size() + 7) / 8 * 8);
    return added;
  }

  uint64_t object(V8TestType type, std::vector<uint64_t> fields, std::string_view tail = "") {
    fields.insert(fields.begin(), add({meta_map_, integer(type)}));
    return add(fields, tail);
  }

  uint64_t text(std::string_view all) { return object(kOneByteString, {integer(all.size())}, all); }
  uint64_t bytes(std::string_view all) {
    return object(kByteArrayType, {integer(all.size())}, all);
  }

  // `position` is 0 for the optimised frame.
  std::string name(uint32_t position, runtime_frame_kind kind = JAVASCRIPT_FRAME) {
    const runtime_frame frame{shared_ - 1, position, static_cast<uint16_t>(mix_into(3, integer(7))),
                              0, static_cast<uint8_t>(kind)};
    std::string all;
    for (const SourceFrame& call : (*kV8.create(v8_file(), 0))->name(*this, frame, pc_))
      all += fmt::format("{} {}:{};", call.function, call.file, call.line);
    return all;
  }

  std::string heap_;
  mutable size_t reads_ = 0;
  uint64_t meta_map_ = add({0, 0});
  uint64_t script_ = 0, shared_ = 0, inlinings_ = 0, pc_ = 0;
};

TEST_F(V8Frames, HaveTheLinesOfTheirPositions) {
  EXPECT_EQ(name(63), "hold app.js:2;");
  EXPECT_EQ(name(65), "hold app.js:4;");
  EXPECT_EQ(name(0), "hold app.js:3;hold app.js:1;");
}

TEST_F(V8Frames, HaveNoLineOutsideTheirCode) {
  EXPECT_EQ(name(1), "hold app.js:0;");
  EXPECT_EQ(name(67), "hold app.js:0;");
  pc_ += 16;
  heap_.resize(heap_.size() + 64);
  EXPECT_EQ(name(0), "hold app.js:0;");
}

TEST_F(V8Frames, HaveNoNameOnceTheirFunctionIsGone) {
  EXPECT_EQ(name(63, JAVA_COMPILED), "");
  put(script_, 64, integer(8));
  EXPECT_EQ(name(63), "") << "the same function of another script";
  put(script_, 64, integer(7));
  put(shared_, 0, kStart);
  EXPECT_EQ(name(63), "") << "a forwarding address";
}

TEST_F(V8Frames, ReadEveryKindOfString) {
  const uint64_t slice = object(kSlicedString, {integer(3), text("a/lib/b"), integer(2)});
  const uint64_t wide = object(kTwoByteString, {integer(2)}, "\xbb\x03.\0"sv);
  const uint64_t pair = object(kConsString, {integer(5), slice, wide});
  const uint64_t thin = object(kThinString, {integer(2), text("j\xe9")});
  put(script_, 16, object(kConsString, {integer(7), pair, thin}));
  EXPECT_EQ(name(63), "hold libλ.jé:2;");
}

TEST_F(V8Frames, SurviveCycles) {
  const uint64_t endless = object(kConsString, {integer(1 << 29), 0, 0});
  put(endless, 16, endless);
  put(script_, 8, endless);
  EXPECT_EQ(name(63), "hold app.js:0;");
  put(inlinings_, 16, uint64_t{1} << 31 | 2);
  EXPECT_EQ(name(0), "hold app.js:0;");
}

TEST_F(V8Frames, TakeBoundedWorkInADamagedHeap) {
  const std::string intact = heap_;
  std::mt19937_64 random(1);  // NOLINT(cert-msc51-cpp)
  const auto any_object = [&] { return kStart + random() % (heap_.size() / 8) * 8 + 1; };
  for (int round = 0; round < 2000; ++round) {
    heap_ = intact;
    for (int i = 0; i < 3; ++i) put(any_object(), 0, round % 2 == 0 ? any_object() : random());
    reads_ = 0;
    name(63);
    name(0);
    ASSERT_LT(reads_, 100'000U) << round;
  }
}

TEST(V8File, IsRefusedWithAReason) {
  const auto problem_with = [](const std::string& name, int value) {
    proto::RuntimeFile file = v8_file();
    set_v8_constant(file, name, value);
    if (value == 0) file.mutable_symbols()->erase(name);
    const auto runtime = kV8.create(file, 0);
    return runtime ? "" : runtime.error().message;
  };
  EXPECT_THAT(problem_with("_ZN2v88internal7Version6minor_E", 7), HasSubstr("are known"));
  EXPECT_THAT(problem_with("v8dbg_TaggedSize", 4), HasSubstr("pointer compression"));
  EXPECT_THAT(problem_with("v8dbg_off_fp_function", 0), HasSubstr("v8dbg_off_fp_function"));
}

TEST(V8Tables, GiveNothingWhenCutShort) {
  EXPECT_EQ(v8_position_at(V8PositionFormat::kSignedOffsets, "\x02\x14\x04\xac", 9).character, -1);
  EXPECT_FALSE(v8_baseline_bytecode_offset("\x04\x04", "\x02\x02", "\1\1\1\1\1\1\1\1\1", 9));
  EXPECT_FALSE(v8_safepoint_at({.entries = 8}, "\xff\xff\xff\xff\x91\0\0\0\x05\x01"sv, 5));
  EXPECT_EQ(v8_position_of_deopt("\0\0\x53\0\0\0\x09\0\x47"sv, 17, 0).character, -1);
}

}  // namespace
}  // namespace alloctrace::symbolizer
