#include "proto/recording_file.h"

#include <gmock/gmock.h>

#include <cmath>
#include <functional>
#include <random>

#include "proto/gzip.h"
#include "proto/uint128.h"
#include "tests/report/recording_builder.h"
#include "tests/support/child.h"
#include "tests/support/memory_cap.h"
#include "tests/support/scratch_dir.h"

namespace alloctrace::testing {
namespace {

using proto::Recording;
using ::testing::AllOf;
using ::testing::HasSubstr;

Recording sample() {
  RecordingBuilder b;
  const uint32_t stack =
      b.stack({b.frame("malloc", "", 0), b.frame({{"grow", "a.h", 3}, {"load", "a.c", 9}}),
               b.unnamed_frame(b.add_module("/lib/libz.so", "bb"), 0x20, 0x1020)},
              1);
  proto::store(12345, b.leak(stack, 4096).mutable_byte_nanoseconds());
  set(b.usage(b.stack_of({"mmap", "main"})).mutable_failed(), 1 << 30, 1);
  b.process().add_refusals()->set_error_number(ENOMEM);
  b.process().add_timeline()->set_end_ns(5);
  b.process().add_arguments("app");
  return b.recording;
}

std::string little_endian(size_t value) {
  std::string bytes;
  for (int shift = 0; shift < 32; shift += 8) bytes += static_cast<char>(value >> shift);
  return bytes;
}

// A file as docs/format.md describes it, with nothing checked.
std::string file_of_body(const std::string& body, size_t message_bytes, uint32_t version = 1) {
  const std::string header = "\211alloctrace\n" + little_endian(version) +
                             little_endian(body.size()) + little_endian(message_bytes) +
                             little_endian(proto::checksum(body));
  return header + little_endian(proto::checksum(header)) + body;
}

std::string file_of(const std::string& message, uint32_t version = 1) {
  return file_of_body(*proto::gzip(message), message.size(), version);
}

std::string rejection_of(std::string_view bytes) {
  const auto decoded = proto::decode_recording(bytes, "x.alloctrace");
  return decoded ? "accepted" : decoded.error().message;
}

TEST(Gzip, ReadsOneWholeMemberWithinItsLimit) {
  const std::string text(100'000, 'x');
  const std::string packed = run({"gzip", "-c"}, text).out;
  EXPECT_EQ(proto::gunzip(packed, text.size()), text);
  EXPECT_FALSE(proto::gunzip(packed, text.size() - 1));
  EXPECT_FALSE(proto::gunzip(packed + packed, SIZE_MAX));
  EXPECT_FALSE(proto::gunzip(packed + "trailing bytes", SIZE_MAX));
  for (size_t size = 0; size < packed.size(); ++size) {
    EXPECT_FALSE(proto::gunzip(packed.substr(0, size), SIZE_MAX)) << size;
  }
  EXPECT_EQ(proto::gunzip(*proto::gzip(""), 0), "");
}

TEST(RecordingFile, KeepsEverything) {
  const ScratchDir dir;
  const auto read = proto::read_recording(dir.write("a", *proto::encode_recording(sample())));
  ASSERT_TRUE(read) << read.error().message;
  EXPECT_EQ(read->DebugString(), sample().DebugString());
}

TEST(RecordingFile, IsLaidOutAsDocumented) {
  const std::string file = *proto::encode_recording(sample());
  EXPECT_EQ(file, file_of(sample().SerializeAsString()));
  const ScratchDir dir;
  EXPECT_EQ(run({"gzip", "-dc", dir.write("body.gz", file.substr(32))}).out,
            sample().SerializeAsString());
}

TEST(RecordingFile, SaysWhatAFileIsInstead) {
  EXPECT_THAT(rejection_of(""), HasSubstr("x.alloctrace is empty"));
  EXPECT_THAT(rejection_of("main;f 12\n"), HasSubstr("not an alloctrace recording"));
  EXPECT_THAT(proto::read_recording("/dev/zero").error().message,
              HasSubstr("not an alloctrace recording"));
  const ScratchDir dir;
  EXPECT_THAT(proto::read_recording(dir.path()).error().message, HasSubstr("Is a directory"));
  EXPECT_EQ(proto::read_recording(dir.path("absent")).error().kind, ErrorKind::kNotFound);
}

TEST(RecordingFile, CallsEveryTruncationTruncated) {
  const std::string file = *proto::encode_recording(sample());
  const ScratchDir dir;
  for (size_t size = 1; size < file.size(); ++size) {
    EXPECT_THAT(rejection_of(file.substr(0, size)), HasSubstr("is truncated")) << size;
    const auto read = proto::read_recording(dir.write("cut", file.substr(0, size)));
    ASSERT_FALSE(read);
    EXPECT_THAT(read.error().message, HasSubstr("is truncated")) << size;
  }
  EXPECT_THAT(rejection_of(file + "x"), HasSubstr("is damaged"));
  EXPECT_FALSE(proto::read_recording(dir.write("long", file + "x")));
}

TEST(RecordingFile, NoticesAChangeToAnyByte) {
  const std::string file = *proto::encode_recording(sample());
  std::mt19937 random(1);
  for (size_t at = 0; at < file.size(); ++at) {
    for (int round = 0; round < 8; ++round) {
      std::string changed = file;
      changed[at] = static_cast<char>(changed[at] ^ (1 + random() % 255));
      EXPECT_THAT(rejection_of(changed), HasSubstr(at < 12 ? "not an alloctrace" : "is damaged"));
    }
  }
}

TEST(RecordingFile, RendersOrRefusesAnyMessageBehindASoundChecksum) {
  const std::string message = sample().SerializeAsString();
  std::mt19937 random(2);
  int accepted = 0;
  for (int round = 0; round < 2000; ++round) {
    std::string changed = message;
    for (int flips = 1 + round % 2; flips > 0; --flips) {
      changed[random() % changed.size()] = static_cast<char>(random() % (round % 3 ? 8 : 256));
    }
    const auto decoded = proto::decode_recording(file_of(changed), "x");
    if (!decoded) {
      ASSERT_THAT(decoded.error().message, HasSubstr("is damaged"));
      continue;
    }
    ++accepted;
    for (int format = 0; format < 4; ++format) {
      ASSERT_TRUE(report::render(*decoded, {.view = static_cast<report::View>(round % 7),
                                            .format = static_cast<report::Format>(format)}));
    }
  }
  EXPECT_GT(accepted, 200);
  EXPECT_LT(accepted, 1800);
}

TEST(RecordingFile, NamesBothVersionsOfANewerFile) {
  const auto decoded = proto::decode_recording(file_of("anything", 9), "x");
  ASSERT_FALSE(decoded);
  EXPECT_EQ(decoded.error().kind, ErrorKind::kUnsupported);
  EXPECT_THAT(decoded.error().message,
              AllOf(HasSubstr("newer release"), HasSubstr("version 9"), HasSubstr("version 1")));
}

TEST(RecordingFile, ReadsFieldsAndValuesAddedLater) {
  Recording later = sample();
  later.mutable_processes(0)->set_fate(static_cast<proto::Process::Fate>(7));
  const auto decoded =
      proto::decode_recording(file_of(later.SerializeAsString() + "\xa2\x06\x03new"), "x");
  ASSERT_TRUE(decoded);
  EXPECT_THAT(*report::render(*decoded, {}), HasSubstr("app (PID 100) ended"));
}

TEST(RecordingFile, DerivesAllocatorKindsInAFileThatHasOnlyTheirNames) {
  using proto::Allocator;
  const std::pair<const char*, Allocator::Kind> cases[] = {
      {"glibc", Allocator::KIND_GLIBC},         {"musl", Allocator::KIND_MUSL},
      {"jemalloc", Allocator::KIND_JEMALLOC},   {"tcmalloc", Allocator::KIND_TCMALLOC},
      {"mimalloc", Allocator::KIND_MIMALLOC},   {"malloc", Allocator::KIND_OTHER_MALLOC},
      {"pool", Allocator::KIND_POOL},           {"go", Allocator::KIND_GO},
      {"sampler", Allocator::KIND_OWN_SAMPLER}, {"otel_memory", Allocator::KIND_FOREIGN_SAMPLER}};
  for (const auto& [name, kind] : cases) {
    Recording old = sample();
    old.mutable_processes(0)->mutable_allocators(0)->set_name(name);
    old.mutable_processes(0)->add_allocators()->set_name(name);
    const auto read = proto::decode_recording(file_of(old.SerializeAsString()), "x");
    ASSERT_TRUE(read);
    EXPECT_EQ(read->processes(0).allocators(0).kind(), Allocator::KIND_GLIBC)
        << "a stated kind stays";
    EXPECT_EQ(read->processes(0).allocators(1).kind(), kind) << name;
    EXPECT_EQ(proto::make_allocator(kind).name(), name);
  }
}

TEST(RecordingFile, RefusesToInflatePastItsLimitOrItsWord) {
  const std::string body = *proto::gzip(std::string(1 << 20, '\0'));
  EXPECT_THAT(rejection_of(file_of_body(body, proto::kMaxMessageBytes + 1)),
              AllOf(HasSubstr("too large"), HasSubstr("512.0 MiB")));
  EXPECT_THAT(rejection_of(file_of_body(body, 100)), HasSubstr("does not inflate to the size"));
  EXPECT_THAT(rejection_of(file_of_body(body, 2 << 20)), HasSubstr("does not inflate to the size"));

  std::string header = file_of("").substr(0, 28);
  header.replace(16, 4, little_endian(proto::kMaxFileBytes));
  EXPECT_THAT(rejection_of(header + little_endian(proto::checksum(header))),
              AllOf(HasSubstr("too large"), HasSubstr("256.0 MiB")));
}

std::string empty_processes(size_t count) {
  std::string message(2 * count, '\0');
  for (size_t at = 0; at < message.size(); at += 2) message[at] = '\x7a';
  return message;
}

TEST(RecordingFile, RefusesASmallFileThatInflatesAThousandfoldWithoutInflatingIt) {
  Recording recording = sample();
  recording.mutable_host_name()->resize(48 << 20, 'a');
  const std::string file = file_of(recording.SerializeAsString());
  EXPECT_LT(file.size(), 60'000);
  const MemoryCap cap(8 << 20);
  EXPECT_THAT(rejection_of(file), AllOf(HasSubstr("too large: it inflates to more than the limit"),
                                        HasSubstr("for a file of its size")));
}

TEST(RecordingFile, RefusesASmallFileThatWouldParseToAGigabyte) {
  const std::string file = file_of(empty_processes((1 << 30) / sizeof(proto::Process)));
  EXPECT_LT(file.size(), 10'000);
  const MemoryCap cap(64 << 20);
  EXPECT_THAT(rejection_of(file), AllOf(HasSubstr("too large: it would need memory of"),
                                        HasSubstr("for a file of its size")));
}

TEST(RecordingFile, RefusesALargerFileThatWouldParseToMoreThanItsLimit) {
  const std::string message = empty_processes(proto::kMaxParsedBytes / sizeof(proto::Process));
  const std::string file =
      file_of_body(*proto::gzip(message, proto::Effort::kNone), message.size());
  const MemoryCap cap(64 << 20);
  EXPECT_THAT(rejection_of(file), AllOf(HasSubstr("too large"), HasSubstr("2.0 GiB")));
}

TEST(RecordingFile, WritesARecordingThatIsVeryRegularSoThatItOpens) {
  Recording recording = sample();
  recording.mutable_strings()->Reserve(3'000'000);
  while (recording.strings_size() < 3'000'000) recording.add_strings();
  ASSERT_THAT(rejection_of(file_of(recording.SerializeAsString())), HasSubstr("too large"));
  EXPECT_EQ(rejection_of(proto::encode_recording(recording).value()), "accepted");
}

TEST(RecordingFile, RefusesWhatWouldMisleadAReader) {
  const auto usage = [](Recording& r) { return r.mutable_processes(0)->mutable_usage(0); };
  const auto location = [](Recording& r) { return r.mutable_frames(0)->mutable_locations(0); };
  const std::vector<std::pair<std::string, std::function<void(Recording&)>>> cases{
      {"module 2 of 2", [](Recording& r) { r.mutable_frames(0)->set_module(2); }},
      {"string 99", [&](Recording& r) { location(r)->set_function(99); }},
      {"string 4294967295", [&](Recording& r) { location(r)->set_file(UINT32_MAX); }},
      {"frame 5 of 5", [](Recording& r) { r.mutable_stacks(0)->add_frames(5); }},
      {"stack 2 of 2", [&](Recording& r) { usage(r)->set_stack(2); }},
      {"stack 7", [](Recording& r) { r.mutable_processes(0)->add_refusals()->set_stack(7); }},
      {"allocator frames", [](Recording& r) { r.mutable_stacks(0)->set_allocator_frames(4); }},
      {"16384 frames",
       [](Recording& r) { r.mutable_stacks(0)->mutable_frames()->Resize(16385, 0); }},
      {"first string", [](Recording& r) { r.set_strings(0, "x"); }},
      {"build ID", [](Recording& r) { r.mutable_modules(0)->set_build_id("../../etc"); }},
      {"variance", [&](Recording& r) { usage(r)->set_live_variance(NAN); }},
      {"variance", [&](Recording& r) { usage(r)->set_allocated_variance(-1); }},
      {"spacetime", [&](Recording& r) { usage(r)->mutable_byte_nanoseconds()->set_high(~0ULL); }},
      {"leak classes", [&](Recording& r) { usage(r)->mutable_possibly_lost()->set_count(~0ULL); }},
      {"stack 8", [](Recording& r) { r.mutable_processes(0)->add_regions()->set_stack(8); }},
      {"regions", [](Recording& r) { r.mutable_processes(0)->add_regions()->set_start(1); }},
      {"stack 9",
       [](Recording& r) {
         r.mutable_processes(0)->mutable_timeline(0)->add_bands()->set_stack(9);
       }},
      {"heap window",
       [](Recording& r) {
         r.mutable_processes(0)->mutable_heap_window()->set_state(proto::HeapWindow::STATE_DATED);
         r.mutable_processes(0)->mutable_heap_window()->set_start_ns(1);
       }},
      {"growth",
       [](Recording& r) {
         r.mutable_processes(0)->mutable_growth()->add_recent()->set_time_ns(1);
         r.mutable_processes(0)->mutable_growth()->add_recent();
       }},
      {"backwards", [](Recording& r) { r.mutable_processes(0)->add_timeline()->set_end_ns(4); }}};
  for (const auto& [cause, spoil] : cases) {
    Recording spoiled = sample();
    spoil(spoiled);
    EXPECT_THAT(rejection_of(file_of(spoiled.SerializeAsString())),
                AllOf(HasSubstr("is damaged"), HasSubstr(cause)));
    EXPECT_FALSE(proto::encode_recording(spoiled)) << cause;
    EXPECT_FALSE(report::render(spoiled, {})) << cause;
  }
}

TEST(RecordingFile, MakesStringsPrintableInBothDirections) {
  Recording hostile = sample();
  hostile.set_strings(1, "a\nb");
  hostile.mutable_processes(0)->mutable_allocators(0)->set_problem("\x1b[2J");
  const auto read = proto::decode_recording(file_of(hostile.SerializeAsString()), "x");
  ASSERT_TRUE(read);
  EXPECT_EQ(read->strings(1), "a\\x0ab");
  EXPECT_EQ(read->processes(0).allocators(0).problem(), "\\x1b[2J");

  hostile.mutable_processes(0)->set_arguments(0, "caf\xe9");
  const auto written = proto::decode_recording(*proto::encode_recording(hostile), "x");
  ASSERT_TRUE(written);
  EXPECT_EQ(written->processes(0).arguments(0), "caf\\xe9");
}

}  // namespace
}  // namespace alloctrace::testing
