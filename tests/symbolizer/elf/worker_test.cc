#include "symbolizer/worker.h"

#include <gmock/gmock.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <csignal>
#include <filesystem>
#include <random>
#include <thread>

#include "symbolizer/worker/channel.h"
#include "symbolizer/worker/sandbox.h"
#include "symbolizer/worker/wire.h"
#include "tests/support/requirements.h"
#include "tests/support/scratch_dir.h"
#include "tests/symbolizer/elf/binutils.h"

namespace alloctrace::symbolizer {
namespace {

using namespace std::chrono_literals;
using ::testing::ContainsRegex;
using ::testing::HasSubstr;

template <class T>
std::string error_of(const Result<T>& result) {
  return result ? "(no error)" : result.error().message;
}

// AddressSanitizer ends a failing worker itself, and gives the cause on stderr.
std::string error_and_report(const std::function<std::string()>& request) {
  ::testing::internal::CaptureStderr();
  const std::string error = request();
  return error + ::testing::internal::GetCapturedStderr();
}

bool works(Worker& worker) {
  const auto summary = worker.inspect(open_file(kLibc).get(), {});
  return summary && summary->soname == "libc.so.6";
}

void await_state(pid_t pid, int state) {
  siginfo_t info;
  ASSERT_EQ(waitid(P_PID, pid, &info, state | WNOWAIT), 0);
}

TEST(Worker, SaysWhatIsWrongWithAFile) {
  const testing::ScratchDir scratch;
  const std::string good = contents(fixture("frames_bfd"));
  const auto changed = [&](size_t offset, const std::string& bytes) {
    return std::string(good).replace(offset, bytes.size(), bytes);
  };
  const size_t first_load = sizeof(Elf64_Ehdr) + 2 * sizeof(Elf64_Phdr);  // after PHDR and INTERP
  const std::pair<std::string, const char*> cases[] = {
      {"", "not an ELF file"},
      {"#!/bin/sh\n", "not an ELF file"},
      {good.substr(0, 20), "damaged ELF file"},
      {good.substr(0, 100), "damaged ELF file"},
      {changed(EI_DATA, "\2"), "big-endian"},
      {changed(offsetof(Elf64_Ehdr, e_type), "\1"), "not an executable or a shared library"},
      {changed(offsetof(Elf64_Ehdr, e_phoff), std::string(8, '\xff')), "damaged ELF file"},
      {changed(first_load + offsetof(Elf64_Phdr, p_memsz), std::string(8, '\xff')), "out of range"},
      {changed(offsetof(Elf64_Ehdr, e_phnum), "\xfe\xff") + std::string(4 << 20, '\0'),
       "the limit is 4096"},
      {changed(offsetof(Elf64_Ehdr, e_machine), "\xb7"), "another processor"}};
  Worker worker;
  for (const auto& [bytes, message] : cases) {
    EXPECT_THAT(error_of(worker.unwind_table(open_file(scratch.write("file", bytes)).get())),
                HasSubstr(message));
  }
  EXPECT_THAT(error_of(worker.inspect(open_file("/dev/zero").get(), {})),
              HasSubstr("not a regular file"));
  EXPECT_THAT(error_of(worker.inspect(-1, {})), HasSubstr("Bad file descriptor"));
  EXPECT_TRUE(works(worker));
}

TEST(Worker, IsNotCrashedByDamagedFiles) {
  const testing::ScratchDir scratch;
  const InspectRequest request{{"main", "large", "catches", "versioned", "jumps_through_own_plt"},
                               {"is_data"}};
  Worker worker;
  ASSERT_TRUE(works(worker));
  const pid_t pid = worker.pid();
  std::mt19937 random(1);
  for (const char* name : {"sites_lld", "frames_lld", "frames_i386", "frames_debug"}) {
    const std::string good = contents(fixture(name));
    for (int round = 0; round < 120; ++round) {
      std::string bytes =
          round % 3 == 0 && good[EI_CLASS] == ELFCLASS64 ? without_section_headers(good) : good;
      for (int i = 0; i < 40; ++i) bytes[random() % bytes.size()] = static_cast<char>(random());
      if (round % 5 == 0) bytes.resize(random() % bytes.size());
      const UniqueFd file = open_file(scratch.write("file", bytes));
      const std::string errors = error_of(worker.inspect(file.get(), request)) +
                                 error_of(worker.unwind_table(file.get())) +
                                 error_of(worker.layout(file.get()));
      ASSERT_EQ(worker.pid(), pid) << name << " " << round << ": " << errors;
      ASSERT_THAT(errors, ::testing::Not(HasSubstr("malformed unwind"))) << name << " " << round;
    }
  }
}

TEST(Worker, IsReplacedUnnoticedIfKilledWhileIdle) {
  Worker worker;
  ASSERT_TRUE(works(worker));
  const pid_t first = worker.pid();
  kill(first, SIGKILL);
  await_state(first, WEXITED);
  EXPECT_TRUE(works(worker));
  EXPECT_NE(worker.pid(), first);
  EXPECT_NE(kill(first, 0), 0) << "a zombie was left";
}

TEST(Worker, FailsOneRequestAtTheDeadline) {
  Worker worker;
  ASSERT_TRUE(works(worker));
  kill(worker.pid(), SIGSTOP);
  await_state(worker.pid(), WSTOPPED);
  const auto late = worker.name({}, -1, 50ms);
  EXPECT_THAT(error_of(late), HasSubstr("took more than 50 ms"));
  EXPECT_EQ(worker.pid(), 0);
  EXPECT_TRUE(works(worker));
}

// Asked to name a file that has no DWARF, the worker maps it and then asks for its debug file.
Result<std::string> name_file(Worker& worker, const std::string& path,
                              std::chrono::milliseconds deadline,
                              const std::function<void()>& meanwhile) {
  const UniqueFd file = open_file(path);
  bool is_first = true;
  auto reply = worker.name({}, file.get(), deadline, [&](std::string_view) {
    if (std::exchange(is_first, false)) meanwhile();
    return UniqueFd();
  });
  EXPECT_FALSE(is_first);
  return reply;
}

TEST(Worker, DoesNotCountTheParentsTimeAgainstTheDeadline) {
  Worker worker;
  ASSERT_TRUE(works(worker));
  // The delay is what is tested: the parent takes longer than the whole deadline.
  EXPECT_TRUE(
      name_file(worker, fixture("frames_bfd"), 2s, [] { std::this_thread::sleep_for(2100ms); }));
}

TEST(Worker, FailsOneRequestIfKilledDuringIt) {
  Worker worker;
  EXPECT_THAT(
      error_of(name_file(worker, fixture("frames_bfd"), 60s, [&] { kill(worker.pid(), SIGKILL); })),
      HasSubstr("signal 9"));
  EXPECT_TRUE(works(worker));
}

TEST(Worker, FailsOneRequestIfTheFileIsTruncatedDuringIt) {
  const testing::ScratchDir scratch;
  const std::string path = scratch.write("file", contents(fixture("frames_bfd")));
  Worker worker;
  const auto truncate = [&] { std::filesystem::resize_file(path, 0); };
  EXPECT_THAT(error_and_report([&] { return error_of(name_file(worker, path, 60s, truncate)); }),
              ContainsRegex("cut short|AddressSanitizer: BUS"));
  EXPECT_TRUE(works(worker));
}

TEST(Worker, StopsAtItsMemoryCap) {
  const UniqueFd large = open_file(words_of({C_COMPILER, "-print-prog-name=cc1"}).at(0).at(0));
  EXPECT_TRUE(Worker().unwind_table(large.get()));
  Worker worker({.memory_bytes = 4 << 20});
  EXPECT_THAT(error_and_report([&] { return error_of(worker.unwind_table(large.get())); }),
              ContainsRegex("more than 4.0 MiB of memory|out of memory|failed to allocate"));
}

TEST(Worker, LeavesOtherChildrenAndNoProcessBehind) {
  testing::Child other({"/bin/sh", "-c", "exit 7"});
  await_state(other.pid(), WEXITED);
  pid_t pid = 0;
  {
    Worker worker;
    ASSERT_TRUE(works(worker));
    pid = worker.pid();
  }
  EXPECT_NE(kill(pid, 0), 0);
  EXPECT_EQ(other.finish().status, 7);
}

TEST(Worker, OutlivesTheThreadThatStartedIt) {
  Worker worker;
  std::thread([&] { EXPECT_TRUE(works(worker)); }).join();
  const pid_t pid = worker.pid();
  EXPECT_TRUE(works(worker));
  EXPECT_EQ(worker.pid(), pid);
}

TEST(Worker, HasNoPrivilegesAndNothingOfItsParent) {
  REQUIRE_ROOT();
  const UniqueFd inheritable(open("/dev/null", O_RDONLY));
  setenv("PARENTS_OWN", "1", 1);
  sigset_t blocked;
  sigemptyset(&blocked);
  sigaddset(&blocked, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &blocked, nullptr);
  Worker worker;
  ASSERT_TRUE(worker.start());
  pthread_sigmask(SIG_UNBLOCK, &blocked, nullptr);
  ASSERT_TRUE(worker.name({}, -1, 60s));

  const std::string folder = fmt::format("/proc/{}/", worker.pid());
  const std::string status = contents(folder + "status");
  for (const char* line :
       {"Uid:\t65534\t65534\t65534\t65534\n", "Gid:\t65534\t65534\t65534\t65534\n", "Groups:\t \n",
        "CapPrm:\t0000000000000000", "NoNewPrivs:\t1", "Seccomp:\t2",
        "SigBlk:\t0000000000000000"}) {
    EXPECT_THAT(status, HasSubstr(line));
  }
  EXPECT_THAT(contents(folder + "environ"), ::testing::Not(HasSubstr("PARENTS_OWN")));
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder + "fd"), {}), 4);
  EXPECT_EQ(getpgid(worker.pid()), worker.pid());
}

TEST(Sandbox, RefusesPathsSocketsAndProcesses) {
  const auto try_all = [] {
    const UniqueFd given = open_file(kLibc);
    if (!enter_sandbox(1 << 30)) _exit(1);
    if (open(kLibc, O_RDONLY) >= 0 || errno != EPERM) _exit(2);
    if (socket(AF_INET, SOCK_STREAM, 0) >= 0 || errno != EPERM) _exit(3);
    if (fork() >= 0) _exit(4);
    char byte = 0;
    _exit(read(given.get(), &byte, 1) == 1 ? 0 : 5);
  };
  EXPECT_EXIT(try_all(), ::testing::ExitedWithCode(0), "");
}

TEST(Replies, AreCheckedBeforeUse) {
  const InspectRequest request{{"malloc"}, {}};
  const ElfSummary good{.build_id = "ab",
                        .soname = "lib\x1b[2J",
                        .segments = {{{0x1000}, {0x1000}, 0x100, 0x100, PF_X}},
                        .functions = {{"malloc", {0x1000}, {0x1004}, {{0x10ff}}}}};
  EXPECT_EQ(decode_summary(encode(good), request).value().soname, "lib\\x1b[2J");
  const std::function<void(ElfSummary&)> spoilers[] = {
      [](ElfSummary& summary) { summary.build_id = "../x"; },
      [](ElfSummary& summary) { summary.functions[0].name = "free"; },
      [](ElfSummary& summary) { summary.functions[0].returns[0] = {0x1100}; },
      [](ElfSummary& summary) { summary.functions.push_back(summary.functions[0]); },
      [](ElfSummary& summary) { summary.markers = {"malloc"}; },
      [](ElfSummary& summary) { summary.segments[0].memory_bytes = UINT64_MAX; }};
  for (const auto& spoil : spoilers) {
    ElfSummary bad = good;
    spoil(bad);
    EXPECT_FALSE(decode_summary(encode(bad), request));
  }

  using Table = std::vector<unwind_row>;
  EXPECT_TRUE(decode_unwind_table(encode(Table{{1, {8, UNWIND_SP}}, {2, {}}})));
  EXPECT_FALSE(decode_unwind_table(encode(Table{{2, {8, UNWIND_SP}}, {2, {}}})));
  EXPECT_FALSE(decode_unwind_table(encode(Table{{1, {8, 99}}, {2, {}}})));
  EXPECT_FALSE(decode_unwind_table(encode(Table{{1, {8, UNWIND_SP}}})));
  EXPECT_FALSE(decode_unwind_table("short"));
}

TEST(Replies, AreBoundedAndCarryNoDescriptors) {
  const auto deliver = [](std::string_view body, int fd) {
    int ends[2];
    EXPECT_EQ(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    EXPECT_TRUE(Channel(UniqueFd(ends[0])).send(MessageKind::kAnswer, body, fd, kNoDeadline));
    return Channel(UniqueFd(ends[1])).receive(4, Channel::Descriptor::kRefused, kNoDeadline);
  };
  const UniqueFd file = open_file(kLibc);
  EXPECT_EQ(deliver("four", -1).value().body, "four");
  EXPECT_THAT(error_of(deliver("fives", -1)), HasSubstr("the limit is 4"));
  EXPECT_THAT(error_of(deliver("", file.get())), HasSubstr("too many descriptors"));
}

}  // namespace
}  // namespace alloctrace::symbolizer

int main(int argc, char** argv) {
  alloctrace::symbolizer::serve_if_worker(argc, argv);
  ::testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
}
