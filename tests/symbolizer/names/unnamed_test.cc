// Code without a file, files that are damaged, and a worker that dies.

#include <csignal>
#include <random>
#include <thread>

#include "base/files.h"
#include "proto/validation.h"
#include "tests/support/eventually.h"
#include "tests/symbolizer/names/naming.h"

namespace alloctrace::testing {
namespace {

using proto::Frame;
using proto::Module;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

constexpr size_t kMaxBytes = size_t{1} << 24;

class PerfMap : public Naming {
 protected:
  Subject name_in(const std::string& map, const std::vector<uint64_t>& addresses) {
    Subject subject;
    subject.add_module(Module::KIND_ANONYMOUS, path(map), addresses);
    name(subject);
    return subject;
  }
};

TEST_F(PerfMap, LaterEntriesWinAndOtherLinesAreSkipped) {
  scratch_.write("map",
                 "\xef\xbb\xbf"
                 "1000 100 JS:~old a.js:1\r\n"
                 "\n"
                 "not an entry\n"
                 "1000 100\n"
                 "1000 10x junk\n"
                 "1000 0 empty\n"
                 "1000 ffffffffffffffff wraps\n"
                 "0x0000000000001040 0x0000000000000010 int java.lang.String.hashCode()\n"
                 "  10A0\t10\tlast \x1b");
  const Subject subject = name_in("map", {0x1050, 0xfff, 0x1000, 0x104f, 0x10a0, 0x1100});
  EXPECT_THAT(subject.all_calls(),
              ElementsAre(Calls{"JS:~old a.js:1"}, Calls{}, Calls{"JS:~old a.js:1"},
                          Calls{"int java.lang.String.hashCode()"}, Calls{"last \\x1b"}, Calls{}));
  EXPECT_EQ(subject.recording.frames(1).unnamed(), Frame::UNNAMED_GENERATED_CODE);
  EXPECT_EQ(subject.module().names(), Module::NAMES_PERF_MAP);
}

TEST_F(PerfMap, LongNamesThatDifferInOneByteStayDistinct) {
  for (const size_t half : {5000, 1'200'000}) {
    scratch_.write("map", fmt::format("1000 1 {0}a{0}\n2000 1 {0}b{0}\n3000 1 {0}a{0}\n",
                                      std::string(half, 'x')));
    const Subject subject = name_in("map", {0x1000, 0x2000, 0x3000});
    EXPECT_NE(subject.calls(0), subject.calls(1));
    EXPECT_EQ(subject.calls(0), subject.calls(2));
  }
}

// The worker has less memory than the file's one long line would take.
TEST_F(PerfMap, OfAHugeFileTheEndIsRead) {
  shell("echo '1000 10 early' >map; truncate -s 8G map; printf '\\n2000 10 late\\n' >>map");
  const Subject subject = name_in("map", {0x1000, 0x2000});
  EXPECT_THAT(subject.all_calls(), ElementsAre(Calls{}, Calls{"late"}));
  EXPECT_THAT(subject.module().problem(), HasSubstr("only the last 1"));
}

TEST_F(PerfMap, OfNodeNamesItsFunctions) {
  scratch_.write("hot.js",
                 "function hotLoop(n) { let s = 0; while (n--) s += n % 7; return s; }\n"
                 "for (let i = 0; i < 100; i++) hotLoop(1e5);\n"
                 "console.log(process.pid);\n");
  shell("mv /tmp/perf-$(node --perf-basic-prof hot.js).map map");
  const uint64_t start = std::stoull(shell("grep hotLoop map | tail -n 1"), nullptr, 16);
  EXPECT_THAT(name_in("map", {start + 8}).calls(0), ElementsAre(HasSubstr("hotLoop")));
}

TEST_F(Naming, CodeWithoutAFileHasItsReason) {
  Subject subject;
  for (const auto kind :
       {Module::KIND_ANONYMOUS, Module::KIND_VDSO, Module::KIND_UNKNOWN, Module::KIND_FILE}) {
    subject.add_module(kind, path("absent"), {0x1000});
  }
  name(subject);
  EXPECT_THAT(subject.reasons(0), ElementsAre(Frame::UNNAMED_GENERATED_CODE));
  EXPECT_THAT(subject.reasons(1), ElementsAre(Frame::UNNAMED_NO_SYMBOL));
  EXPECT_THAT(subject.reasons(2), ElementsAre(Frame::UNNAMED_NO_MAPPING));
  EXPECT_THAT(subject.reasons(3), ElementsAre(Frame::UNNAMED_FILE_UNAVAILABLE));
  EXPECT_THAT(subject.recording.strings(), ElementsAre(""));
}

TEST_F(Naming, AStackThatInlinedCallsMakeTooDeepIsCut) {
  Subject subject;
  subject.add_module(Module::KIND_FILE, path("absent"), {0x1000});
  for (int i = 0; i < 100; ++i) subject.recording.mutable_frames(0)->add_locations();
  for (const int depth : {163, 256}) {
    subject.recording.add_stacks()->mutable_frames()->Resize(depth, 0);
  }
  name(subject);
  EXPECT_EQ(subject.recording.stacks(0).end(), proto::Stack::END_ROOT);
  EXPECT_EQ(subject.recording.stacks(1).end(), proto::Stack::END_DEPTH_LIMIT);
  EXPECT_EQ(subject.recording.stacks(1).frames_size(), 163);
  EXPECT_TRUE(proto::validate(subject.recording));
}

class Damage : public Naming {
 protected:
  void SetUp() override {
    build();
    expected_ = reference("program");
  }

  // Module 0 is whole. Module 1 is the file "victim".
  Subject two_modules() {
    Subject subject;
    for (const char* file : {"program", "victim"}) add_file(subject, file, expected_.sites);
    return subject;
  }

  // Kills the worker while it owes an answer to the first module of `subject`.
  void name_and_kill_worker(Subject& subject) {
    const std::string thread = fmt::format("/proc/self/task/{}/", gettid());
    const pid_t worker = std::stoi(read_file(thread + "children", kMaxBytes).value());
    kill(worker, SIGSTOP);
    const std::jthread killer([&] {
      EXPECT_TRUE(eventually([&] {
        return read_file(thread + "stat", kMaxBytes)->find(") S ") != std::string::npos;
      }));
      kill(worker, SIGKILL);
    });
    name(subject);
  }

  Reference expected_;
};

TEST_F(Damage, ToACachedFileGivesTheReasonAndSparesOtherModules) {
  build("-O1", "other");
  const std::vector<std::pair<std::string, std::string>> cases{
      {"truncate -s 5000 victim", "truncated"},
      {": >victim", "ELF"},
      {"seq 5000 >victim", "is not an ELF file"},
      {"cat other >victim", "changed since it was mapped"}};
  for (const auto& [damage, problem] : cases) {
    SCOPED_TRACE(damage);
    shell("cp program victim");
    name("victim", expected_.sites);
    Subject subject = two_modules();
    shell(damage);
    name(subject);
    expect_same(subject, expected_);
    EXPECT_THAT(subject.reasons(1), ElementsAre(Frame::UNNAMED_FILE_DAMAGED));
    EXPECT_THAT(subject.module(1).problem(), HasSubstr(problem));
  }
}

TEST_F(Damage, AtRandomLeavesEachFrameANameOrAReason) {
  shell("cp program victim");
  const Subject blank = two_modules();
  const std::string whole = read_file(path("program"), kMaxBytes).value();
  const size_t debug_start =
      std::stoull(shell("objdump -h program | awk '/debug_info/ { print $6 }'"), nullptr, 16);
  std::mt19937 random(1);
  for (int round = 0; round < 200; ++round) {
    std::string bytes = whole;
    for (int i = 0; i < 8; ++i) {
      bytes[debug_start + random() % (bytes.size() - debug_start)] = static_cast<char>(random());
    }
    scratch_.write("victim", bytes);
    Subject subject{blank.recording, blank.sources};
    name(subject);
    expect_same(subject, expected_);
    ASSERT_FALSE(HasFailure()) << "round " << round;
  }
}

TEST_F(Damage, AfterTheWorkerDiesAModuleIsNamedFromItsSymbols) {
  shell("cp program victim");
  Subject subject = two_modules();
  name_and_kill_worker(subject);
  EXPECT_EQ(subject.module(0).names(), Module::NAMES_SYMBOL_TABLE);
  EXPECT_THAT(subject.module(0).problem(), ::testing::Not(IsEmpty()));
  EXPECT_THAT(subject.reasons(0), ElementsAre(Frame::UNNAMED_UNSPECIFIED));
  EXPECT_EQ(subject.module(1).names(), Module::NAMES_DWARF);
}

TEST_F(Damage, FramesThatTheWorkerDiedOnSaySo) {
  Subject subject;
  subject.add_module(Module::KIND_ANONYMOUS, scratch_.write("map", "1000 10 hot\n"), {0x1000});
  add_file(subject, "program", expected_.sites);
  name_and_kill_worker(subject);
  EXPECT_THAT(subject.reasons(0), ElementsAre(Frame::UNNAMED_WORKER_FAILED));
  EXPECT_EQ(subject.module(1).names(), Module::NAMES_DWARF);
}

}  // namespace
}  // namespace alloctrace::testing
