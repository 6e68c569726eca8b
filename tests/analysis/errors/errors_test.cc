#include <gmock/gmock.h>

#include <csignal>
#include <nlohmann/json.hpp>
#include <regex>
#include <sstream>

#include "base/files.h"
#include "tests/support/child.h"
#include "tests/support/programs.h"
#include "tests/support/scratch_dir.h"

namespace alloctrace::testing {
namespace {

using nlohmann::json;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;
using Words = std::vector<std::string>;

const char* const kHooks = "--errors";
const char* const kMemcheck = "--errors=memcheck";

Words misuse(const Words& words) { return Words{FIXTURE_DIR "/misuse"} + words; }

// One `alloctrace run`, by default without privileges.
class CheckedRun {
 public:
  CheckedRun(const Words& flags, const Words& command, std::string_view input = {},
             const Words& before = without_privileges())
      : outcome(
            run(before + Words{kCliProgram, "run", "-o", file()} + flags + Words{"--"} + command,
                input)) {}

  std::string file() const { return scratch_.path("run.alloctrace"); }
  Outcome command(const char* name, const Words& flags = {}) const {
    return run(Words{kCliProgram, name, file()} + flags);
  }
  json view() const {
    return json::parse(command("report", {"--view", "errors", "--format", "json"}).out);
  }
  json errors() const { return view()["errors"]; }
  Words kinds() const {
    Words all;
    for (const json& error : errors()) all.push_back(error["kind"]);
    return all;
  }

 private:
  ScratchDir scratch_;

 public:
  Outcome outcome;
};

// The innermost line of the fixture in each stack, by the JSON's name for that stack.
using Lines = std::map<std::string, int>;

Lines lines_of(const json& error) {
  Lines lines;
  for (const char* which : {"seen", "freed", "allocated", "origin"}) {
    if (error[which].is_null()) continue;
    for (const json& frame : error[which]["frames"]) {
      if (frame.value("file", "").ends_with("misuse.cc")) lines.try_emplace(which, frame["line"]);
    }
  }
  return lines;
}

Lines lines_in(const std::string& log) {
  const std::regex place(R"(\(misuse\.cc:(\d+)\))");
  Lines lines;
  std::string which = "seen";
  std::istringstream text(log);
  for (std::string line; std::getline(text, line);) {
    if (line.ends_with("free'd") && line.find("block of size") != std::string::npos)
      which = "freed";
    if (line.ends_with("alloc'd") || line.ends_with("alloc'd at")) which = "allocated";
    if (line.find("was created by") != std::string::npos) which = "origin";
    if (line.find("in frame #") != std::string::npos) continue;
    if (std::smatch match; std::regex_search(line, match, place))
      lines.try_emplace(which, std::stoi(match[1]));
  }
  return lines;
}

struct Mistake {
  const char* scenario;
  const char* kind;
  const char* valgrind_says;
  const char* hooks_find;  // when; null if they do not
  std::optional<int> offset;
  int count = 1;
};

void PrintTo(const Mistake& mistake, std::ostream* out) { *out << mistake.scenario; }

class AsValgrind : public ::testing::TestWithParam<Mistake> {};

TEST_P(AsValgrind, InKindAndLines) {
  const Mistake& mistake = GetParam();
  const Words command = misuse({mistake.scenario});
  const std::string log =
      run(Words{"/usr/bin/valgrind", "-q", "--track-origins=yes"} + command).err;
  ASSERT_THAT(log, HasSubstr(mistake.valgrind_says));
  for (const char* tool : {kMemcheck, kHooks}) {
    const CheckedRun checked({tool, "--error-exitcode", "23"}, command);
    SCOPED_TRACE(log + tool + "\n" + checked.outcome.err);
    const bool finds = tool == kMemcheck || mistake.hooks_find != nullptr;
    EXPECT_EQ(checked.outcome.status, finds ? 23 : 0);
    const json errors = checked.errors();
    ASSERT_EQ(errors.size(), finds ? 1 : 0);
    if (!finds) continue;
    const json& error = errors[0];
    EXPECT_EQ(error["kind"], mistake.kind);
    EXPECT_EQ(error["count"], mistake.count);
    EXPECT_EQ(error["offset"], mistake.offset ? json(*mistake.offset) : json());
    EXPECT_EQ(error["found"], tool == kHooks ? mistake.hooks_find : "at_once");
    Lines expected = lines_in(log);
    Lines found = lines_of(error);
    if (tool == kHooks || (expected.contains("origin") && expected.contains("allocated")))
      expected.erase("origin");
    if (error["found"] != "at_once") {
      EXPECT_THAT(error["description"], HasSubstr("found later"));
      for (Lines* lines : {&expected, &found}) lines->erase("seen");
    }
    EXPECT_EQ(found, expected);
    EXPECT_FALSE(found.empty());
  }
}

INSTANTIATE_TEST_SUITE_P(
    Errors, AsValgrind,
    ::testing::Values(
        Mistake{"double_free", "double_free", "Invalid free", "at_once", 0},
        Mistake{"free_of_stack", "invalid_free", "Invalid free", "at_once", {}},
        Mistake{"free_of_middle", "invalid_free", "16 bytes inside", "at_once", 16},
        Mistake{"new_then_free", "mismatched_free", "Mismatched free", "at_once", 0},
        Mistake{"malloc_then_delete", "mismatched_free", "Mismatched free", "at_once", 0},
        Mistake{"array_then_delete", "mismatched_free", "Mismatched free", "at_once", 0},
        Mistake{"write_past_end", "write_past_end", "0 bytes after", "at_free", 10, 3},
        Mistake{"write_before_start", "write_before_start", "2 bytes before", "at_free", -2},
        Mistake{"write_after_free", "write_after_free", "12 bytes inside", "at_exit", 12},
        Mistake{"write_after_realloc", "write_after_free", "3 bytes inside", "at_exit", 3},
        Mistake{"write_long_before_exit", "write_after_free", "Invalid write", "after_quarantine",
                12},
        Mistake{"uninitialised_write", "uninitialised_output", "write(buf)", "at_once", 20},
        Mistake{"uninitialised_send", "uninitialised_output", "sendto(msg)", "at_once", 8},
        Mistake{"uninitialised_writev", "uninitialised_output", "writev(", "at_once", 0},
        Mistake{"read_past_end", "read_past_end", "Invalid read", nullptr, 11},
        Mistake{"read_after_free", "read_after_free", "Invalid read", nullptr, 4},
        Mistake{"uninitialised_branch", "uninitialised_branch", "Conditional jump", nullptr, {}},
        Mistake{"uninitialised_stack", "uninitialised_output", "stack allocation", nullptr, {}}),
    [](const auto& test) { return test.param.scenario; });

// Memcheck checks sizes only from version 3.22.
TEST(Errors, IncludeAWrongSizeGivenToDelete) {
  const json error = CheckedRun({kHooks}, misuse({"wrong_size"})).errors().at(0);
  EXPECT_EQ(error["kind"], "wrong_size");
  EXPECT_EQ(error["bytes"], 8);
  EXPECT_EQ(error["block_bytes"], 40);
  const Lines lines = lines_of(error);
  EXPECT_EQ(lines.at("seen"), lines.at("allocated") + 1);
}

TEST(Errors, ThatNoFreeRevealsAreFoundOnceHoweverTheProgramEnds) {
  for (const char* scenario :
       {"crash_in_own_handler", "overflow_before_exec", "write_into_header"}) {
    const json view = CheckedRun({kHooks}, misuse({scenario})).view();
    EXPECT_EQ(view["total"], 1) << view;
    EXPECT_EQ(view["errors"][0]["count"], 1) << view;
    EXPECT_EQ(view["warnings"], json::array());
  }
}

TEST(Errors, AreFoundOverAnotherAllocatorAndWithEveryPrivilege) {
  const auto kinds = [](const char* scenario) {
    return CheckedRun({kHooks}, {FIXTURE_DIR "/misuse_jemalloc", scenario}, {}, {}).kinds();
  };
  EXPECT_THAT(kinds("double_free"), ElementsAre("double_free"));
  EXPECT_THAT(kinds("write_past_end"), ElementsAre("write_past_end"));
  EXPECT_THAT(kinds("correct_use"), ElementsAre());
}

class EitherTool : public ::testing::TestWithParam<const char*> {};

TEST_P(EitherTool, NamesEveryFrameOfAClosedDriverThatLeaksAndWritesPadding) {
  const CheckedRun checked({GetParam(), "--leaks"},
                           misuse({"closed_driver", FIXTURE_DIR "/libpadded_driver.so"}));
  SCOPED_TRACE(checked.outcome.err);
  const json error = checked.errors().at(0);
  EXPECT_EQ(error["kind"], "uninitialised_output");
  EXPECT_EQ(error["offset"], 1);
  const auto names = [](const json& stack) {
    std::string text;
    for (const json& frame : stack["frames"]) {
      EXPECT_FALSE(frame.contains("unnamed")) << frame;
      text += frame["name"].get<std::string>() + " < ";
    }
    return text;
  };
  EXPECT_THAT(names(error["seen"]),
              HasSubstr("submit < (anonymous namespace)::closed_driver() < main"));
  EXPECT_THAT(names(error["allocated"]), ::testing::StartsWith("new_request < submit < "));
  EXPECT_THAT(checked.outcome.err, HasSubstr("16 B in 1 block"));
  EXPECT_THAT(checked.outcome.err, HasSubstr("padded_driver.c:10"));
}

TEST_P(EitherTool, KeepsWhatItFoundThroughACrash) {
  const CheckedRun checked({GetParam()}, misuse({"crash"}));
  EXPECT_EQ(checked.outcome.status, 128 + SIGSEGV);
  EXPECT_EQ(checked.kinds().at(0), "write_past_end");
  EXPECT_THAT(checked.outcome.err, HasSubstr("SIGSEGV then killed"));
}

TEST_P(EitherTool, KeepsWhatItFoundThroughSigkill) {
  const CheckedRun checked(
      {GetParam()},
      {"/bin/bash", "-c", R"(coproc "$0" killed; read -ru "${COPROC[0]}"; kill -9 $!; wait)",
       FIXTURE_DIR "/misuse"});
  EXPECT_THAT(checked.kinds(), ElementsAre("double_free")) << checked.outcome.err;
  if (GetParam() == kMemcheck) {
    EXPECT_THAT(checked.view()["warnings"].dump(), HasSubstr("output ends early"));
  }
}

TEST_P(EitherTool, MergesTheSameErrorOfSeveralProcesses) {
  const json errors = CheckedRun({GetParam()}, misuse({"in_children"})).errors();
  ASSERT_EQ(errors.size(), 1) << errors;
  EXPECT_EQ(errors[0]["count"], 2);
  EXPECT_EQ(errors[0]["pids"].size(), 2);
}

TEST_P(EitherTool, KeepsWhatItFoundBeforeAnExec) {
  const CheckedRun checked({GetParam()}, misuse({"before_exec"}));
  EXPECT_THAT(checked.kinds(), ElementsAre("double_free", "mismatched_free"));
  EXPECT_EQ(checked.view()["warnings"], json::array());
}

TEST_P(EitherTool, ObeysTheSuppressionsThatValgrindWrites) {
  for (const char* scenario : {"malloc_then_delete", "uninitialised_write", "write_past_end"}) {
    const std::string log =
        run(Words{"/usr/bin/valgrind", "-q", "--gen-suppressions=all"} + misuse({scenario})).err;
    const ScratchDir scratch;
    const Words flags{GetParam(), "--error-exitcode", "23", "--suppressions",
                      scratch.write("rules", log.substr(log.find('{')))};
    const CheckedRun checked(flags, misuse({scenario}));
    EXPECT_EQ(checked.outcome.status, 0) << log << checked.outcome.err;
    EXPECT_EQ(checked.view()["suppressed"], 1);
    if (GetParam() == kHooks) {
      EXPECT_EQ(CheckedRun(flags, misuse({"double_free"})).outcome.status, 23);
    }
  }
}

TEST_P(EitherTool, NeverPassesAProgramThatItCannotCheck) {
  const CheckedRun checked({GetParam(), "--error-exitcode", "23"}, {FIXTURE_DIR "/idle_static"});
  EXPECT_EQ(checked.outcome.status, 23);
  EXPECT_THAT(checked.outcome.err, HasSubstr("is incomplete"));
  EXPECT_EQ(checked.command("check", {"--max-errors", "1000"}).status, 3);
}

TEST_P(EitherTool, FeedsCheckAndEveryFormat) {
  const CheckedRun checked({GetParam()}, misuse({"double_free"}));
  const Outcome failed = checked.command("check");
  EXPECT_EQ(failed.status, 4);
  EXPECT_THAT(failed.out, HasSubstr("Double free"));
  EXPECT_EQ(json::parse(checked.command("check", {"--format", "json"}).out)["limits"][0]["value"],
            1);
  EXPECT_EQ(checked.command("check", {"--max-errors", "1"}).status, 0);
  EXPECT_THAT(checked.outcome.err, HasSubstr(checked.command("report").out));
  EXPECT_THAT(checked.command("report", {"--format", "html"}).out, HasSubstr("Double free"));
  EXPECT_THAT(checked.command("report", {"--ignore", "double_free"}).out,
              HasSubstr("The filters left out 1 error"));
  EXPECT_THAT(checked.command("report", {"--view", "errors", "--format", "folded"}).err,
              HasSubstr("only in text, json and html"));
}

INSTANTIATE_TEST_SUITE_P(Errors, EitherTool, ::testing::Values(kHooks, kMemcheck),
                         [](const auto& test) {
                           return test.param == kHooks ? "hooks" : "memcheck";
                         });

TEST(Errors, ThatAreFoundLateAreSuppressedByTheirBlocksStacks) {
  const ScratchDir scratch;
  const std::string rules = scratch.write(
      "rules", "{\r\n known\r\n Memcheck:Addr1\r\n ...\r\n fun:*write_past_end*\r\n}\r\n");
  const Words flags{kHooks, "--suppressions", rules};
  EXPECT_THAT(CheckedRun(flags, misuse({"write_past_end"})).kinds(), ElementsAre());
  EXPECT_THAT(CheckedRun(flags, misuse({"write_before_start"})).kinds(),
              ElementsAre("write_before_start"));
}

void expect_no_alarm(const Words& command, std::string_view input = {}) {
  const Outcome plain = run(command, input);
  const CheckedRun checked({kHooks, "--error-exitcode", "23"}, command, input);
  EXPECT_EQ(plain.status, 0) << plain.err;
  EXPECT_EQ(checked.outcome.status, 0) << checked.outcome.err;
  EXPECT_THAT(checked.outcome.err, HasSubstr("No memory error was found"));
  EXPECT_EQ(checked.outcome.out, plain.out);
}

TEST(NoFalseAlarm, InAProgramThatUsesEveryFunction) { expect_no_alarm(misuse({"correct_use"})); }

TEST(NoFalseAlarm, InSqlite) {
  const ScratchDir scratch;
  const std::string sql = read_file(SOURCE_DIR "/scripts/example.sql", 1 << 20).value();
  expect_no_alarm({"/bin/sh", "-c", R"(rm -f "$0"; exec sqlite3 "$0")", scratch.path("db")},
                  std::regex_replace(sql, std::regex("200000"), "20000"));
}

TEST(NoFalseAlarm, InPython) {
  expect_no_alarm({"/bin/sh", "-c", "/usr/bin/python3 -m ast /usr/lib/python3*/argparse.py"});
}

TEST(NoFalseAlarm, InACompile) {
  const ScratchDir scratch;
  expect_no_alarm({"/bin/sh", "-c", R"(/usr/bin/g++ -O1 -g -x c++ -o "$0" - && cksum <"$0")",
                   scratch.path("out")},
                  "#include <map>\nint main() { return std::map<int, int>{{1, 2}}.size(); }");
}

TEST(NoFalseAlarm, InGit) {
  const ScratchDir scratch;
  const std::string files = SOURCE_DIR "/report";
  expect_no_alarm({"/bin/sh", "-ec",
                   R"(rm -rf "$0"; git init -q "$0"; cd "$0"; cp -r "$1" .; git add .
                      git -c user.name=a -c user.email=a@example.org commit -qm first
                      git gc -q; git show --format= --stat; git fsck)",
                   scratch.path("repository"), files});
}

TEST(NoFalseAlarm, InRedis) {
  const ScratchDir scratch;
  expect_no_alarm({"/bin/sh", "-ec",
                   R"(cd "$0"; rm -f dump.rdb; redis-server --port 0 --unixsocket socket >log &
                      until [ -S socket ]; do sleep 0.05; done
                      redis-benchmark -s socket -t set,get,lpush,hset,zadd -n 3000 -P 8 -q >load
                      redis-cli -s socket bgsave; redis-cli -s socket shutdown save; wait)",
                   scratch.path()});
}

TEST(ErrorFlags, AreRefusedWithTheirReason) {
  const auto refusal = [](const Words& flags, const Words& environment = {}) {
    const Outcome outcome =
        run(Words{kCliProgram, "run"} + flags + Words{"--", "/bin/true"}, {}, environment);
    EXPECT_NE(outcome.status, 0);
    return outcome.err;
  };
  EXPECT_THAT(refusal({kMemcheck}, {"PATH=/nowhere"}), HasSubstr("install the package valgrind"));
  EXPECT_THAT(refusal({"--errors=asan"}), HasSubstr("'asan' is not a tool"));
  EXPECT_THAT(refusal({kHooks, "memcheck"}), HasSubstr("--errors=memcheck"));
  EXPECT_THAT(refusal({kHooks, "--sampler"}), HasSubstr("needs every block"));
  EXPECT_THAT(refusal({kHooks, "--heap-source", "probes"}), HasSubstr("in the process"));
  const CheckedRun plain({}, {"/bin/true"});
  EXPECT_THAT(plain.outcome.err, Not(HasSubstr("memory error")));
  EXPECT_THAT(plain.command("report", {"--view", "errors"}).err, HasSubstr("run --errors"));
  EXPECT_THAT(plain.command("check", {"--max-errors", "0"}).err, HasSubstr("run --errors"));
}

}  // namespace
}  // namespace alloctrace::testing
