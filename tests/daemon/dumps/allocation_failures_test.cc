// Verdicts on refusals, and how they are told. No kernel is needed.
#include <gmock/gmock.h>

#include <csignal>

#include "report/postmortem/failure_bursts.h"
#include "report/postmortem/postmortem.h"
#include "tests/report/recording_builder.h"

namespace alloctrace::testing::refusals {
namespace {

using proto::Postmortem;
using proto::Refusal;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

constexpr uint64_t kM = uint64_t{1} << 20;
constexpr uint64_t kSecond = 1'000'000'000;

// A process with 1,000 MiB of addresses, on a host with 2,000 MiB of RAM.
class Refusals : public ::testing::Test {
 protected:
  Refusals() {
    Postmortem& postmortem = *made.recording.mutable_postmortem();
    postmortem.set_cause(Postmortem::CAUSE_EXIT_AFTER_REFUSAL);
    postmortem.set_pid(100);
    host().set_memory_bytes(2000 * kM);
    host().set_max_map_count(500);
    made.process().set_exit_code(1);
  }

  Postmortem::Host& host() { return *made.recording.mutable_postmortem()->mutable_host(); }

  void map(uint64_t start, uint64_t end, std::optional<uint32_t> stack = {}) {
    proto::Region& region = *made.process().add_regions();
    region.set_start(start * kM);
    region.set_end(end * kM);
    if (stack) region.set_stack(*stack);
  }

  Refusal::Circumstances& refuse(uint64_t size, uint64_t mapped, uint32_t stack = 0) {
    last = made.process().add_refusals();
    last->set_call(Refusal::CALL_MMAP);
    last->set_error_number(ENOMEM);
    last->set_bytes(size * kM);
    last->set_stack(stack);
    Refusal::Circumstances& then = *last->mutable_circumstances();
    then.set_address_space_bytes(mapped * kM);
    then.set_address_space_limit(UINT64_MAX);
    then.set_data_limit(UINT64_MAX);
    then.set_highest_address(1000 * kM);
    return then;
  }

  report::Verdict verdict() { return report::judge(*last, made.process(), host()); }

  RecordingBuilder made;
  uint32_t heap = made.stack_of({"reserve", "main"});
  uint32_t table = made.stack_of({"table", "main"});
  Refusal* last = nullptr;
};

TEST_F(Refusals, ALimitDecidesOnlyWhenTheRequestPassesIt) {
  Refusal::Circumstances& then = refuse(30, 100);
  then.set_address_space_limit(130 * kM);
  then.set_data_bytes(50 * kM);
  then.set_data_limit(80 * kM);
  then.set_mappings(500);
  EXPECT_EQ(verdict().reason, report::FailureReason::kUndecided);
  then.set_data_limit(79 * kM);
  EXPECT_EQ(verdict().reason, report::FailureReason::kRlimitData);
  then.set_address_space_limit(129 * kM);
  EXPECT_EQ(verdict().sentence,
            "RLIMIT_AS is 129.0 MiB and 100.0 MiB was mapped, which left 29.0 MiB for a request of "
            "30.0 MiB.");
  then.set_mappings(501);
  EXPECT_EQ(verdict().reason, report::FailureReason::kMaxMapCount);
}

TEST_F(Refusals, GapsDecideOnlyWhenTheMapIsOfThatMoment) {
  map(20, 500);
  map(525, 990);
  refuse(30, 945);
  EXPECT_EQ(verdict().sentence,
            "No free gap was large enough for 30.0 MiB: the largest was 25.0 MiB, of 55.0 MiB free "
            "in all.");
  refuse(25, 945);
  EXPECT_EQ(verdict().reason, report::FailureReason::kUndecided);
  refuse(30, 900);
  EXPECT_THAT(verdict().sentence, HasSubstr("does not decide"));
  EXPECT_THAT(verdict().sentence, HasSubstr("is not of that moment"));
  refuse(101, 900);
  EXPECT_THAT(verdict().sentence, HasSubstr("only 100.0 MiB was free in all"));
}

TEST_F(Refusals, OvercommitDependsOnItsMode) {
  refuse(2001, 100).set_highest_address(uint64_t{1} << 47);
  EXPECT_EQ(verdict().reason, report::FailureReason::kOvercommit);
  host().set_swap_bytes(kM);
  EXPECT_EQ(verdict().reason, report::FailureReason::kUndecided);

  host().set_overcommit_mode(2);
  host().set_commit_limit_bytes(1000 * kM);
  host().set_committed_bytes(400 * kM);
  Refusal::Circumstances& then = refuse(200, 500);
  EXPECT_EQ(verdict().reason, report::FailureReason::kUndecided);
  then.set_data_bytes(450 * kM);  // which its end has taken out of the host's figure
  EXPECT_EQ(verdict().reason, report::FailureReason::kOvercommit);
}

TEST_F(Refusals, WhatTheFiguresCannotShowIsNotClaimed) {
  refuse(1, 100).set_address_space_limit(101 * kM);
  EXPECT_EQ(verdict().reason, report::FailureReason::kUndecided);
  last->set_call(Refusal::CALL_HEAP);
  EXPECT_THAT(verdict().sentence, HasSubstr("asks the kernel for more"));
  last->set_bytes(50 * kM);
  last->set_call(Refusal::CALL_MREMAP);
  EXPECT_EQ(verdict().reason, report::FailureReason::kUndecided);
  last->set_error_number(EINVAL);
  EXPECT_EQ(verdict().reason, report::FailureReason::kNotMemory);
  last->set_error_number(ENOMEM);
  last->clear_circumstances();
  EXPECT_EQ(verdict().reason, report::FailureReason::kUndecided);
}

TEST_F(Refusals, MprotectNeedsAMappingToSpareAndNoAddresses) {
  Refusal::Circumstances& then = refuse(300, 900);
  last->set_call(Refusal::CALL_MPROTECT);
  then.set_address_space_limit(901 * kM);
  then.set_mappings(499);
  EXPECT_THAT(verdict().sentence, HasSubstr("a part of its range is not mapped"));
  then.set_mappings(500);
  EXPECT_EQ(verdict().reason, report::FailureReason::kMaxMapCount);
}

TEST_F(Refusals, MallocsOwnTriesAreNoBackOffAndTheProgramsFramesAreShown) {
  const uint32_t vector = made.stack_of(
      {"_ZSt1a", "std::b()", "std::c()", "std::d()", "std::vector()", "big()", "main"});
  for (const uint64_t size : {901, 900}) refuse(size, 400, vector);
  EXPECT_THAT(report::postmortem_sentences(made.recording).back(),
              HasSubstr("mmap of 900.0 MiB to 901.0 MiB was refused 2 times (ENOMEM), in "
                        "std::vector() < big() < main."));
  EXPECT_THAT(prose(made.render()), HasSubstr("... std::vector() big() main"));
}

TEST_F(Refusals, ThatComeOfPrintingABacktraceAreNotWhatKilledIt) {
  made.recording.mutable_postmortem()->set_cause(Postmortem::CAUSE_SIGNAL);
  made.process().set_signal(SIGABRT);
  refuse(900, 400, heap);
  refuse(950, 400, made.stack_of({"map_debug_file", "_Unwind_Backtrace", "reserve", "main"}));
  EXPECT_THAT(report::postmortem_sentences(made.recording),
              ElementsAre("app (PID 100) was killed by SIGABRT. It had just been refused memory.",
                          ::testing::StartsWith("Fatal: mmap of 900"),
                          ::testing::StartsWith("mmap of 950")));
}

TEST_F(Refusals, ABackOffIsOneSentenceThatEndsInItsGrant) {
  map(0, 100);
  map(110, 910, heap);
  map(910, 985);
  for (const uint64_t size : {950, 950, 900, 850}) refuse(size, 175, heap);
  refuse(22, 975, table);
  EXPECT_THAT(
      report::postmortem_sentences(made.recording),
      ElementsAre("app (PID 100) exited with status 1 after it was refused memory.",
                  "mmap backed off from 950.0 MiB to 850.0 MiB, 50.0 MiB at a time: 4 refusals "
                  "(ENOMEM), in reserve < main. No free gap was large enough for 850.0 MiB: the "
                  "largest was 810.0 MiB, of 825.0 MiB free in all. Then 800.0 MiB was granted.",
                  "Fatal: mmap of 22.0 MiB was refused (ENOMEM), in table < main. No free gap was "
                  "large enough for 22.0 MiB: the largest was 15.0 MiB, of 25.0 MiB free in all."));
  EXPECT_THAT(made.render({.columns = 104}),
              HasSubstr("[##########." + std::string(76, 'A') + "########.]"));
}

TEST_F(Refusals, UnrelatedRefusalsStayApartAndAnOlderMappingIsNoGrant) {
  map(0, 400, heap);
  refuse(900, 400, heap);
  refuse(950, 400, heap);
  refuse(900, 400, table);
  const report::DisplayStacks stacks(made.recording, {});
  const auto bursts = report::bursts_of(made.recording, made.process(), stacks);
  ASSERT_EQ(bursts.size(), 3);
  for (const report::FailureBurst& burst : bursts) EXPECT_EQ(burst.grant, nullptr);
}

TEST_F(Refusals, TheLastShortageIsFatalUnlessTheProcessIsSeenToGoOn) {
  const auto outcome = [&] {
    const report::DisplayStacks stacks(made.recording, {});
    const report::FailureBurst first = report::bursts_of(made.recording, made.process(), stacks)[0];
    return first.fatal ? "fatal" : first.aftermath;
  };
  map(0, 400);
  refuse(900, 400, heap);
  refuse(1, 400, table);
  last->set_error_number(EINVAL);
  made.process().set_end_ns(kSecond);
  EXPECT_EQ(outcome(), "fatal");
  map(400, 402);  // for its last words
  EXPECT_EQ(outcome(), "fatal");

  made.process().set_end_ns(5 * kSecond);
  EXPECT_THAT(outcome(), HasSubstr("perhaps for another reason"));
  made.process().set_end_anonymous_bytes(4000 * kM);  // a core takes its time
  EXPECT_EQ(outcome(), "fatal");

  made.process().clear_timeline();
  for (const uint64_t resident : {100, 130, 90}) {
    made.process().add_timeline()->set_resident_bytes(resident * kM);
  }
  EXPECT_THAT(outcome(), HasSubstr("went on, took 30.0 MiB more"));
  map(500, 550);
  EXPECT_THAT(outcome(), HasSubstr("went on, took 52.0 MiB more"));
}

}  // namespace
}  // namespace alloctrace::testing::refusals
