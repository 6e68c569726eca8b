#include <fcntl.h>
#include <gmock/gmock.h>
#include <poll.h>
#include <zlib.h>

#include <csignal>
#include <cstring>
#include <filesystem>

#include "base/files.h"
#include "proto/recording_file.h"
#include "tests/e2e/tracing/traced.h"
#include "tests/report/recording_builder.h"

namespace alloctrace::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::ContainsRegex;
using ::testing::HasSubstr;
using ::testing::MatchesRegex;
using ::testing::Not;

constexpr const char* kProgram = ALLOCTRACE_BIN_DIR "/alloctrace";

Words subject(const Words& words) { return Words{fixture("subject")} + words; }

void expect_error(const Outcome& outcome, int status, const std::string& message) {
  EXPECT_EQ(outcome.status, status) << outcome.err;
  EXPECT_EQ(outcome.out, "");
  EXPECT_THAT(outcome.err, MatchesRegex("alloctrace: [^\n]*\n"));
  EXPECT_THAT(outcome.err, HasSubstr(message));
}

// The build folder may be closed to other users, so nobody runs a copy.
class AsNobody : public ::testing::Test {
 protected:
  void SetUp() override {
    REQUIRE_ROOT();
    fs::permissions(scratch.path(), fs::perms::all);
    for (const std::string file : {"bin/alloctrace", "lib/liballoctrace.so"}) {
      const fs::path copy = scratch.path(file);
      fs::create_directory(copy.parent_path());
      fs::permissions(copy.parent_path(), fs::perms::all);
      fs::copy_file(ALLOCTRACE_BIN_DIR "/../" + file, copy);
    }
  }

  Outcome alloctrace(const Words& words) const {
    return run(Words{"setpriv", "--reuid=65534", "--regid=65534", "--clear-groups",
                     scratch.path("bin/alloctrace")} +
               words);
  }

  ScratchDir scratch;
};

TEST(Doctor, PassesAsRoot) {
  REQUIRE_ROOT();
  const Outcome outcome = run({kProgram, "doctor"});
  EXPECT_EQ(outcome.status, 0);
  EXPECT_THAT(outcome.out, ContainsRegex("ok +BPF"));
  EXPECT_THAT(outcome.out, Not(HasSubstr("FAIL")));
}

TEST(Doctor, AndTracingRefuseAShiftedClock) {
  REQUIRE_ROOT();
  const Words shifted{"unshare", "--time", "--monotonic=3000", "--fork", kProgram};
  EXPECT_THAT(run(shifted + Words{"doctor"}).out, ContainsRegex("FAIL +clock"));
  expect_error(run(shifted + Words{"run", "--heap-source", "probes", "--", "echo", "ran"}), 1,
               "time namespace");
}

TEST_F(AsNobody, DoctorGivesTheRemedy) {
  const Outcome outcome = alloctrace({"doctor"});
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.out, ContainsRegex("FAIL +privileges[^\n]*\n +to mend it: [^\n]*sudo"));
}

TEST_F(AsNobody, ProbesAreRefused) {
  expect_error(alloctrace({"run", "--heap-source", "probes", "--", "echo", "ran"}), 1,
               "needs root");
  expect_error(alloctrace({"run", "--pool", "alloc=f", "--", "echo", "ran"}), 1, "needs root");
  Child target(subject({"--wait", "one_leak"}));
  const std::string file = scratch.path("a.alloctrace");
  const Words capture{"capture", "--no-daemon", "--pid", std::to_string(target.pid()), "-o", file};
  expect_error(alloctrace(capture + kWithProbes), 1, "needs root");
  expect_error(alloctrace(capture + Words{"--pool", "alloc=f"}), 1, "needs root");
  expect_error(alloctrace(capture), 1, "needs root");  // since the target is root's
  EXPECT_FALSE(fs::exists(file));
}

TEST_F(AsNobody, SymbolizeNamesAStrippedProgramAfterwards) {
  const std::string stripped = scratch.path("stripped");
  ASSERT_EQ(run({"strip", "-o", stripped, fixture("subject")}).status, 0);
  const Traced before = trace_run({stripped, "one_leak"});
  EXPECT_EQ(before.stacks().through("one_leak").sum("live").bytes, 0U);
  fs::remove(stripped);

  fs::create_directories(scratch.path("debug/.build-id/5a"));
  ASSERT_EQ(run({"objcopy", "--only-keep-debug", fixture("subject"),
                 scratch.path("debug/.build-id/5a/b1ec7000000000000000000000000000000001.debug")})
                .status,
            0);
  const std::string input = scratch.write("a.alloctrace", before.encoded);
  ASSERT_EQ(run({"chmod", "-R", "a+rX", scratch.path()}).status, 0);
  const std::string named = scratch.path("named.alloctrace");
  const Outcome outcome =
      alloctrace({"symbolize", input, "--debug-dir", scratch.path("debug"), "-o", named});
  expect_ledger(Traced(outcome, before.target, named));
}

Outcome capture_of(pid_t pid) {
  return run(capture_command(pid, "/dev/null", kWithDefaultSource + Words{"-d", "1ms"}));
}

TEST(CaptureRefuses, APidThatDoesNotExist) {
  constexpr pid_t kAboveEveryPid = (1 << 22) + 1;
  expect_error(capture_of(kAboveEveryPid), 1, "no such process");
}

TEST(CaptureRefuses, AThreadAndNamesItsProcess) {
  Child target(subject({"second_thread"}));
  ASSERT_TRUE(target.await("ready"));
  const pid_t thread = std::stoi(target.out().substr(std::strlen("thread ")));
  expect_error(capture_of(thread), 1, fmt::format("a thread of process {}", target.pid()));
}

TEST(CaptureRefuses, AKernelThread) {
  if (read_file("/proc/2/comm", 64).value_or("") != "kthreadd\n") {
    GTEST_SKIP() << "needs the host's PID namespace, where kernel threads have PIDs";
  }
  expect_error(capture_of(2), 1, "kernel thread");
}

TEST(CaptureCommand, WithoutAnAllocatorSaysWhatToDo) {
  REQUIRE_ROOT();
  const Traced traced = Capture({fixture("subject_without_symbols"), "--wait", "heap_and_mapping"},
                                kWithDefaultSource)
                            .finish();
  EXPECT_EQ(traced.tracer.status, 3);
  EXPECT_THAT(traced.tracer.err, ContainsRegex("no supported allocator.*--pool"));
  EXPECT_GE(traced.stacks().sum("mapped").bytes, traced.printed("mapped"));
}

TEST(CaptureCommand, NamesItsOutputAfterTheProcess) {
  REQUIRE_ROOT();
  const ScratchDir scratch;
  Child target(subject({"--wait", "one_leak"}));
  ASSERT_TRUE(target.await("ready"));
  const Outcome outcome = run({"env", "-C", scratch.path(), kProgram, "capture", "--no-daemon",
                               "--pid", std::to_string(target.pid()), "--duration", "50ms"});
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(outcome.err, Not(HasSubstr("\r")));
  const std::vector<fs::path> files(fs::directory_iterator(scratch.path()), {});
  ASSERT_EQ(files.size(), 1U);
  const std::string name = files[0].filename();
  EXPECT_THAT(name, MatchesRegex(fmt::format("subject\\.{}\\.", target.pid()) +
                                 "[0-9]{8}-[0-9]{6}\\.alloctrace"));
  EXPECT_THAT(outcome.err, HasSubstr("wrote " + name));
  EXPECT_EQ(Traced(outcome, {}, files[0]).recording.ending(),
            proto::Recording::ENDING_DURATION_ELAPSED);
}

// A pseudo-terminal that controls the command which is started on it.
class Terminal {
 public:
  Terminal() : master_(posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC)) {
    if (!master_ || unlockpt(master_.get()) != 0) throw std::runtime_error("posix_openpt");
    path_ = ptsname(master_.get());
    slave_.reset(open(path_.c_str(), O_RDWR | O_NOCTTY | O_CLOEXEC));
  }

  // Should the test fail, closing the terminal hangs the command up.
  Words wrap(const Words& command) const {
    return Words{"sh", "-c", R"(exec setsid --wait --ctty "$@" <>"$0" >&0 2>&0)", path_} + command;
  }

  void press_ctrl_c() const { ASSERT_EQ(write(master_.get(), "\x03", 1), 1); }

  bool await(std::string_view text) {
    pollfd readable{master_.get(), POLLIN, 0};
    const time_t deadline = time(nullptr) + 60;
    while (screen.find(text) == std::string::npos && time(nullptr) < deadline) {
      std::array<char, 4096> bytes{};
      if (poll(&readable, 1, 1000) <= 0) continue;
      screen.append(bytes.data(), std::max(read(readable.fd, bytes.data(), bytes.size()), 0L));
    }
    return screen.find(text) != std::string::npos;
  }

  std::string screen;

 private:
  UniqueFd master_;
  UniqueFd slave_;
  std::string path_;
};

TEST(OnATerminal, CaptureShowsProgressUntilCtrlC) {
  REQUIRE_ROOT();
  const ScratchDir scratch;
  const std::string file = scratch.path("a.alloctrace");
  Child target(subject({"--wait", "one_leak"}));
  ASSERT_TRUE(target.await("ready"));
  Terminal terminal;
  Child tracer(terminal.wrap(capture_command(target.pid(), file, kWithDefaultSource)));
  ASSERT_TRUE(terminal.await(" cost 1")) << terminal.screen;
  EXPECT_THAT(terminal.screen, ContainsRegex("\r[^\n]* 0 allocations +0 B live"));
  terminal.press_ctrl_c();
  ASSERT_TRUE(terminal.await("wrote ")) << terminal.screen;
  const Traced traced(tracer.finish(), target.finish(), file);
  EXPECT_EQ(traced.tracer.status, 0);
  EXPECT_EQ(traced.target.status, 0);
  EXPECT_EQ(traced.recording.ending(), proto::Recording::ENDING_STOPPED);
}

TEST(OnATerminal, CtrlCEndsTheCommandOfRunAndTheRecordingIsSaved) {
  REQUIRE_ROOT();
  const ScratchDir scratch;
  const std::string file = scratch.path("a.alloctrace");
  Terminal terminal;
  Child tracer(terminal.wrap(run_command(subject({"--wait", "one_leak"}), file)));
  ASSERT_TRUE(terminal.await("ready")) << terminal.screen;
  terminal.press_ctrl_c();
  ASSERT_TRUE(terminal.await("wrote ")) << terminal.screen;
  const Traced traced(tracer.finish(), {}, file);
  EXPECT_EQ(traced.tracer.status, 128 + SIGINT);
  EXPECT_EQ(traced.recording.processes(0).signal(), uint32_t{SIGINT});
}

TEST(RunCommand, PassesSignalsOn) {
  REQUIRE_ROOT();
  Child tracer(run_command(subject({"await_signal"}), "/dev/null"));
  ASSERT_TRUE(tracer.await("ready")) << tracer.err();
  for (const int number : {SIGINT, SIGQUIT, SIGUSR1, SIGUSR2, SIGTERM}) {
    tracer.signal(number);
    ASSERT_TRUE(tracer.await(fmt::format("got {}.", number))) << tracer.out() << tracer.err();
  }
  EXPECT_EQ(tracer.finish().status, 42);
}

TEST(RunCommand, LeavesPtraceToTheCommand) {
  REQUIRE_ROOT();
  EXPECT_THAT(trace_run({"cat", "/proc/self/status"}).target.out, HasSubstr("TracerPid:\t0\n"));
  const Traced traced = trace_run(subject({"use_ptrace"}));
  EXPECT_EQ(traced.target.status, 0) << traced.target.err;
}

TEST(RunCommand, FailsAsAShellDoesWhenItCannotExec) {
  REQUIRE_ROOT();
  const ScratchDir scratch;
  expect_error(run({kProgram, "run", "--", scratch.path("absent")}), 127, "absent: No such file");
  expect_error(run({kProgram, "run", "--", scratch.write("text", "")}), 126, "Permission denied");
}

TEST(RunCommand, ReportsAMistypedPoolFunction) {
  REQUIRE_ROOT();
  const Traced traced = trace_run(subject({"one_leak"}), {"--pool", "alloc=pool_aloc,size=1"});
  EXPECT_THAT(traced.tracer.err, HasSubstr("pool_aloc"));
  ASSERT_TRUE(traced.allocator("pool"));
  EXPECT_FALSE(traced.allocator("pool").value_or(proto::Allocator()).covered());
}

TEST(Output, ThatCannotBeWrittenIsFoundBeforeTheWork) {
  const ScratchDir scratch;
  const Child target(subject({"--wait", "one_leak"}));
  for (const std::string& file : {scratch.path("absent/a.alloctrace"), scratch.path()}) {
    expect_error(run(run_command({"echo", "ran"}, file)), 1, file);
    expect_error(run(capture_command(target.pid(), file, kWithDefaultSource)), 1, file);
  }
}

TEST(ReportCommand, RefusesADamagedAndANewerRecording) {
  constexpr size_t kVersionAt = 12;
  constexpr size_t kHeaderChecksumAt = 28;
  proto::Recording recording;
  recording.add_strings();
  const std::string whole = proto::encode_recording(recording).value();
  const ScratchDir scratch;
  const auto report = [&](const std::string& bytes) {
    return run({kProgram, "report", scratch.write("a.alloctrace", bytes)});
  };

  std::string damaged = whole;
  damaged.back() ^= 1;
  expect_error(report(damaged), 1, "a.alloctrace is damaged");
  expect_error(report(whole.substr(0, whole.size() - 1)), 1, "a.alloctrace is truncated");
  expect_error(report("some text\n"), 1, "not an alloctrace recording");

  std::string newer = whole;
  ++newer[kVersionAt];
  const uint32_t sum = crc32(0, reinterpret_cast<const Bytef*>(newer.data()), kHeaderChecksumAt);
  std::memcpy(&newer[kHeaderChecksumAt], &sum, sizeof sum);
  expect_error(report(newer), 1, "newer release");
}

TEST(ReportCommand, SelectsProcessesAndTakesBothMeaningsOfUnit) {
  RecordingBuilder b;
  b.process().set_unit("web.service");
  b.add_process(101, "worker").set_parent_pid(100);
  b.add_process(102, "db").set_container("0123456789ab");
  const uint32_t stack = b.stack_of({"f"});
  for (const int i : {0, 1, 2}) b.leak(stack, 100 << i, 1 << i, i);
  const ScratchDir scratch;
  const Words report{kProgram, "report", "--format", "folded",
                     scratch.write("a.alloctrace", proto::encode_recording(b.recording).value())};
  const auto total = [&](const Words& flags) {
    const Outcome outcome = run(report + flags);
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    uint64_t sum = 0;
    for (const std::string& line : split(outcome.out))
      sum += std::stoull(line.substr(line.rfind(' ')));
    return sum;
  };
  EXPECT_EQ(total({"--name", "work*"}), 200);
  EXPECT_EQ(total({"--container", "0123456789ab"}), 400);
  EXPECT_EQ(total({"--pid", "100", "--children"}), 300);
  EXPECT_EQ(total({"--unit", "web.service"}), 100);
  EXPECT_EQ(total({"--unit", "count"}), 7);
  EXPECT_EQ(total({"--unit", "web.service", "--children", "--unit", "count"}), 3);
  expect_error(run(report + Words{"--name", "absent"}), 1, "--name absent");
}

TEST(Usage, ABadValueNamesItsFlag) {
  const std::vector<Words> cases{{"run", "--sample-bytes", "lots", "true"},
                                 {"run", "--sample-bytes", "2G", "true"},
                                 {"run", "--buffer-bytes", "1", "true"},
                                 {"run", "--mapping-source", "magic", "true"},
                                 {"run", "--heap-source", "magic", "true"},
                                 {"run", "--pool", "size=1", "true"},
                                 {"run", "--no-such-flag", "--", "true"},
                                 {"capture", "--pid", "0"},
                                 {"capture", "--pid", "12x"},
                                 {"capture", "--duration", "soon", "--pid", "4194305"},
                                 {"capture", "--duration", "0", "--pid", "4194305"},
                                 {"capture", "--heap-source", "magic", "--pid", "4194305"},
                                 {"capture", "--max-slowdown", "1x", "--pid", "4194305"},
                                 {"capture", "--name", ""},
                                 {"attach", "--sample-bytes", "2G", "--pid", "4194305"},
                                 {"report", "--unit", "web", "a.alloctrace"},
                                 {"report", "--view", "best", "a.alloctrace"},
                                 {"report", "--format", "pdf", "a.alloctrace"}};
  for (const Words& words : cases) expect_error(run(Words{kProgram} + words), 2, words[1]);
  expect_error(run({kProgram, "run"}), 2, "COMMAND");
  for (const char* command : {"capture", "attach", "detach", "maps"})
    expect_error(run({kProgram, command}), 2, "--pid, --name, --unit or --container");
  expect_error(run({kProgram, "report", "--children", "a.alloctrace"}), 2, "--pid");
}

}  // namespace
}  // namespace alloctrace::testing
