// Frames keep their own names, whatever happens to the code and its file afterwards.
#include <csignal>
#include <filesystem>

#include "tests/e2e/tracing/traced.h"

namespace alloctrace::testing {
namespace {

using proto::Frame;

// Only a live process leads the tracer to a deleted file, or to a mapping whose record was lost.
bool comes_to_hold(const Child& tracer, const std::string& path) {
  const std::string name = std::filesystem::weakly_canonical(path);
  return eventually([&] {
    std::error_code closed;
    for (const auto& fd :
         std::filesystem::directory_iterator("/proc/" + std::to_string(tracer.pid()) + "/fd")) {
      if (std::filesystem::read_symlink(fd, closed).string().starts_with(name)) return true;
      if (std::filesystem::equivalent(fd, path, closed)) return true;  // through a private mount
    }
    return false;
  });
}

// Copies of the two plugins, which a scenario may damage.
class Plugins : public ::testing::Test {
 protected:
  Plugins() {
    std::filesystem::copy_file(fixture("plugin_a.so"), a_);
    std::filesystem::copy_file(fixture("plugin_b.so"), b_);
  }

  // Runs a scenario that waits for input, and lets it end once the tracer has the first plugin.
  Traced run_until_opened(const Words& words) const {
    const std::string file = scratch_.path("run.alloctrace");
    Child tracer(run_command(scenario(words), file));
    EXPECT_TRUE(tracer.await("ready") && comes_to_hold(tracer, a_)) << tracer.err();
    const Outcome outcome = tracer.finish();
    return {outcome, outcome, file};
  }

  ScratchDir scratch_;
  std::string a_ = scratch_.path("plugin_a.so");
  std::string b_ = scratch_.path("plugin_b.so");
};

// For a leak whose file was destroyed. The tracer may have read it in time; if not, it says so.
void expect_own_name_or_reason(const Traced& traced, const LedgerEntry& entry) {
  const Selection leak = traced.stacks().where(
      [&](const Selection::Row& row) { return row.usage->live().bytes() == entry.least_bytes; });
  ASSERT_EQ(leak.rows().size(), 1U) << traced.stacks().describe();
  const proto::Stack& stack = *leak.rows()[0].stack;
  ASSERT_GT(static_cast<uint32_t>(stack.frames_size()), stack.allocator_frames());
  const Frame& caller = traced.recording.frames(stack.frames(stack.allocator_frames()));
  if (caller.locations().empty()) {
    EXPECT_EQ(caller.unnamed(), Frame::UNNAMED_FILE_DAMAGED) << leak.describe();
  } else {
    EXPECT_EQ(traced.recording.strings(caller.locations(0).function()), entry.function);
  }
}

// The scenario fails unless the second plugin's code has the address that the first's had.
TEST_F(Plugins, AtOneAddressEachHaveTheirOwnLeak) {
  REQUIRE_ROOT();
  expect_ledger(trace_run(scenario({"two_plugins", a_, b_})));
  expect_ledger(Capture(scenario({"--wait", "two_plugins", a_, b_})).finish());
}

TEST_F(Plugins, OverwrittenInPlaceNeverLendEachOtherNames) {
  REQUIRE_ROOT();
  const Traced traced = trace_run(scenario({"overwritten_plugin", a_, b_}));
  EXPECT_EQ(traced.target.status, 0) << traced.target.err;
  expect_own_name_or_reason(traced, traced.ledger().at(0));
  expect_entry(traced, traced.ledger().at(1));
}

TEST_F(Plugins, OverwrittenWithTheSameSizeAndTimeNeverLendEachOtherNames) {
  REQUIRE_ROOT();
  for (const Source source : {Source::kProbes, Source::kUnprivileged}) {
    std::filesystem::copy_file(fixture("plugin_a.so"), a_,
                               std::filesystem::copy_options::overwrite_existing);
    const Traced traced = trace_run(scenario({"overwritten_plugin", a_, b_, "-p"}), {}, {}, source);
    EXPECT_EQ(traced.target.status, 0) << traced.target.err;
    expect_own_name_or_reason(traced, traced.ledger().at(0));
    expect_entry(traced, traced.ledger().at(1));
  }
}

TEST_F(Plugins, KeepTheirNamesWhenTheyOutnumberTheDescriptors) {
  REQUIRE_ROOT();
  constexpr size_t kPlugins = 500;
  for (const Source source : {Source::kDefault, Source::kUnprivileged}) {
    Words command = scenario({"every_plugin"});
    for (size_t i = 0; i < kPlugins; ++i)
      std::filesystem::copy_file(a_,
                                 command.emplace_back(scratch_.path(std::to_string(i) + ".so")));
    const std::string file = scratch_.path("run.alloctrace");
    const Outcome outcome =
        run(Words{"prlimit", "--nofile=200:200"} + run_command(command, file, {}, source));
    EXPECT_EQ(
        Traced(outcome, outcome, file).stacks().through("leak_in_a").complete().sum("live").count,
        kPlugins)
        << outcome.err;
  }
}

TEST_F(Plugins, TruncatedAfterUseGiveTheReason) {
  REQUIRE_ROOT();
  const Traced traced = trace_run(scenario({"truncated_plugin", a_}));
  EXPECT_EQ(traced.target.status, 0) << traced.target.err;
  expect_own_name_or_reason(traced, traced.ledger().at(0));
}

TEST_F(Plugins, DeletedDuringARunKeepTheirNames) {
  REQUIRE_ROOT();
  expect_ledger(run_until_opened({"deleted_plugin", a_}));
}

TEST_F(Plugins, DeletedBeforeACaptureKeepTheirNames) {
  REQUIRE_ROOT();
  expect_ledger(Capture(scenario({"deleted_plugin", a_})).finish());
}

TEST_F(Plugins, ReplacedDuringARunKeepTheirNames) {
  REQUIRE_ROOT();
  expect_ledger(run_until_opened({"replaced_plugin", a_, b_}));
}

TEST_F(Plugins, ReplacedBeforeACaptureKeepTheirNames) {
  REQUIRE_ROOT();
  expect_ledger(Capture(scenario({"replaced_plugin", a_, b_})).finish());
}

TEST_F(Plugins, LoadedWhileTheSideBandOverflowedAreFoundAgain) {
  REQUIRE_ROOT();
  Capture capture(scenario({"--wait", "plugin_behind_flood", a_}), {"--mapping-source", "libc"});
  ASSERT_TRUE(capture.tracer().pause());
  capture.target().send("\n");
  ASSERT_TRUE(capture.target().await("flooded"));
  capture.tracer().signal(SIGCONT);
  ASSERT_TRUE(comes_to_hold(capture.tracer(), a_));
  const Traced traced = capture.finish();
  EXPECT_EQ(traced.target.status, 0) << traced.target.err;
  EXPECT_GT(traced.recording.losses().side_band_records(), 0U);
  expect_entry(traced, traced.ledger().at(0));
}

struct Image {
  const char* libc;
  const char* program;
  const char* files;
  Stacks stacks;
};

void PrintTo(const Image& image, std::ostream* out) { *out << image.libc; }

class Container : public ::testing::TestWithParam<Image> {
 protected:
  Words command(const Words& arguments) const {
    return Words{"unshare",       "--mount",
                 "--pid",         "--fork",
                 "/bin/sh",       fixture_source("container.sh"),
                 scratch_.path(), fixture(GetParam().program),
                 GetParam().files} +
           arguments;
  }

  static void expect_traced_and_named(const Traced& traced) {
    expect_ledger(traced, GetParam().stacks);
    int found = 0;
    for (const proto::Process& process : traced.recording.processes()) {
      if (process.name() != "contained") continue;
      found++;
      EXPECT_EQ(process.pid(), traced.printed("outer_pid"));
      EXPECT_EQ(process.namespace_pid(), 1U);
      ASSERT_EQ(process.allocators_size(), 1);
      EXPECT_EQ(process.allocators(0).name(), GetParam().libc);
    }
    EXPECT_EQ(found, 1);
  }

  ScratchDir scratch_;
};

TEST_P(Container, IsNamedByRunAfterItsRootIsGone) {
  REQUIRE_ROOT();
  expect_traced_and_named(trace_run(command({"standard_calls"})));
}

TEST_P(Container, IsNamedByCaptureAfterItsRootIsGone) {
  REQUIRE_ROOT();
  expect_traced_and_named(Capture(command({"--wait", "standard_calls"}), {}, "outer_pid").finish());
}

INSTANTIATE_TEST_SUITE_P(
    Overlay, Container,
    ::testing::Values(Image{"musl", "musl_shared", "/lib/ld-musl-x86_64.so.1", Stacks::kComplete},
                      Image{"glibc", "scenarios",
                            "/lib64/ld-linux-x86-64.so.2 /lib/x86_64-linux-gnu/libc.so.6",
                            Stacks::kComplete}));

}  // namespace
}  // namespace alloctrace::testing
