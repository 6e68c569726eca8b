// What the recorder's hooks cannot reach gets probes. Without root, the report begins with it.
#include <algorithm>
#include <filesystem>

#include "tests/e2e/tracing/recorded.h"

namespace alloctrace::testing {
namespace {

// `sources` are those of the recording's processes, in order.
void expect_probed_or_missed(const Words& command, const Words& sources,
                             const Words& environment = {}) {
  const Traced probed = trace_run(command, {}, environment, Source::kDefault);
  expect_ledger(probed);
  const nlohmann::json report = json_of(probed);
  EXPECT_EQ(report.at("warnings"), nlohmann::json::array());
  Words found;
  for (const nlohmann::json& process : report.at("processes")) {
    found.push_back(process.at("heap_from"));
    EXPECT_EQ(process.at("probes_reason").is_null(), found.back() == "in_process");
  }
  EXPECT_EQ(found, sources);

  for (const Traced& missed :
       {trace_run(command, {}, environment, Source::kUnprivileged),
        trace_run(command, {"--heap-source", "in-process"}, environment, Source::kDefault)}) {
    EXPECT_EQ(missed.tracer.status, 0) << missed.tracer.err;
    EXPECT_TRUE(missed.tracer.err.starts_with("Warning: ")) << missed.tracer.err;
    const std::string kind = json_of(missed).at("warnings").at(0).at("kind");
    EXPECT_TRUE(kind == "allocator_not_covered" || kind == "allocator_partly_covered") << kind;
  }
}

const Words kRoomForJemalloc{"GLIBC_TUNABLES=glibc.rtld.optional_static_tls=16384"};

TEST(OutOfReach, AStaticProgramHoweverItIsStarted) {
  REQUIRE_ROOT();
  const Words program{fixture("glibc_static"), "standard_calls"};
  expect_probed_or_missed(program, {"probes"});
  expect_probed_or_missed(Words{"env"} + program, {"in_process", "probes"});
  expect_probed_or_missed(Words{"sh", "-c", R"("$@"; true)", "sh"} + program,
                          {"in_process", "probes"});
}

TEST(OutOfReach, AnAllocatorThatIsLinkedIn) {
  REQUIRE_ROOT();
  expect_probed_or_missed({fixture("jemalloc_static"), "every_call", "jemalloc"}, {"probes"});
  expect_probed_or_missed({fixture("_rjem_prefixed"), "prefixed_calls"}, {"probes"});
}

TEST(OutOfReach, APluginsOwnAllocatorWithNoCallLostOrCountedTwice) {
  REQUIRE_ROOT();
  expect_probed_or_missed(hooked({"own_allocator_later", "libjemalloc.so.2"}),
                          {"in_process", "mixed"}, kRoomForJemalloc);
}

TEST(OutOfReach, AnotherLibcOrOneThatIsNotTheProgramsAllocator) {
  REQUIRE_ROOT();
  expect_probed_or_missed(hooked({"second_libc"}), {"mixed"});
  expect_probed_or_missed(hooked({"deep_bound", fixture("plugin_a.so")}), {"in_process", "mixed"},
                          {"LD_PRELOAD=libjemalloc.so.2"});
}

TEST(OutOfReach, ChildrenUnderASeccompFilter) {
  REQUIRE_ROOT();
  expect_probed_or_missed(hooked({"confined_family", fixture("fixed_address")}),
                          {"in_process", "probes", "probes"});
  expect_probed_or_missed(hooked({"inline_filter"}), {"in_process", "probes"});
}

TEST(OutOfReach, AnotherNetworkNamespace) {
  REQUIRE_ROOT();
  expect_probed_or_missed(Words{"unshare", "--user", "--net"} + scenario({"one_leak"}),
                          {"in_process", "probes"});
  expect_probed_or_missed(hooked({"clone_into_namespaces"}), {"in_process", "probes"});
}

// Its parent's probes in libc are inherited.
TEST(OutOfReach, IsNotTheChildOfSuchAProgram) {
  REQUIRE_ROOT();
  const Traced traced =
      trace_run({fixture("linked_in_parent"), "every_exec", fixture("fixed_address")}, {}, {},
                Source::kDefault);
  expect_ledger(traced);
  EXPECT_EQ(json_of(traced).at("processes").back().at("heap_from"), "in_process");
}

TEST(OutOfReach, A32BitProgramHearsNothingFromItsLoader) {
  for (const Words& before : {Words{}, Words{"env"}}) {
    const Traced traced = trace_run(before + Words{fixture("i386")}, {}, {}, Source::kUnprivileged);
    EXPECT_EQ(traced.tracer.status, 0);
    EXPECT_TRUE(traced.tracer.err.starts_with("Warning: ")) << traced.tracer.err;
    EXPECT_FALSE(traced.recording.processes().rbegin()->allocators().at(0).covered());
  }
}

TEST(OutOfReach, ProgramsDoNotProlongTheWindow) {
  REQUIRE_ROOT();
  const ScratchDir scratch;
  for (const char* name : {"1", "2", "3", "4"})
    std::filesystem::copy_file(fixture("glibc_static"), scratch.path(name));
  const Traced traced =
      trace_run({"sh", "-c", R"(for each in "$0"/*; do "$each" one_leak; done)", scratch.path()},
                {}, {}, Source::kDefault);
  expect_ledger(traced);
  EXPECT_EQ(traced.recording.duration_ns(), traced.recording.processes(0).end_ns());
}

}  // namespace
}  // namespace alloctrace::testing
