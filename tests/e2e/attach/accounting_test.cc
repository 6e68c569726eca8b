// A capture through hooks agrees with the program's own ledger, whatever its allocator.
#include "os/cgroups.h"
#include "tests/e2e/attach/tracer.h"

namespace alloctrace::testing {
namespace {

struct Program {
  const char* name;
  Words command;
  Stacks stacks = Stacks::kComplete;
};

void PrintTo(const Program& program, std::ostream* out) { *out << program.name; }

Words every_call(const char* program, const char* allocator) {
  return {fixture(program), "--wait", "every_call", allocator};
}

Words standard_calls(const std::string& path) { return {path, "--wait", "standard_calls"}; }

class ExactCapture : public ::testing::TestWithParam<Program> {};

TEST_P(ExactCapture, EqualsTheLedger) {
  const Traced traced = capture_to_end(GetParam().command, kAtAnyCost);
  expect_in_process(traced);
  expect_ledger(traced, GetParam().stacks);
  for (const proto::Allocator& allocator : traced.recording.processes(0).allocators())
    EXPECT_TRUE(allocator.covered()) << allocator.ShortDebugString();
}

INSTANTIATE_TEST_SUITE_P(
    Each, ExactCapture,
    ::testing::Values(Program{"glibc", every_call("glibc_shared", "glibc")},
                      Program{"glibc_static", standard_calls(fixture("glibc_static"))},
                      Program{"musl", standard_calls(fixture("musl_shared"))},
                      Program{"musl_static", standard_calls(fixture("musl_static"))},
                      Program{"jemalloc", every_call("jemalloc_shared", "jemalloc")},
                      Program{"jemalloc_linked_in", every_call("jemalloc_static", "jemalloc")},
                      Program{"tcmalloc", every_call("tcmalloc_shared", "tcmalloc")},
                      Program{"mimalloc", every_call("mimalloc_shared", "mimalloc")},
                      Program{"own_allocator", standard_calls(attach_fixture("own_allocator"))},
                      Program{"own_allocators_registers",
                              {attach_fixture("own_allocator"), "registers_across_calls"}},
                      Program{"function_pointers",
                              {attach_fixture("delicate"), "function_pointers"}},
                      Program{"thirty_threads", scenario({"--wait", "trading_threads"})}));

TEST(PlainCapture, IsExactWithoutCapabilities) {
  const Traced traced =
      capture_to_end(every_call("glibc_shared", "glibc"), {}, without_privileges());
  expect_in_process(traced);
  expect_ledger(traced);
  EXPECT_EQ(traced.recording.mapping_source(), proto::Recording::MAPPING_SOURCE_NONE);
}

TEST(PlainCapture, IsExactInAReadOnlyContainerWithASeccompFilter) {
  REQUIRE_ROOT();
  const ScratchDir root;
  const char* script = ALLOCTRACE_SOURCE_DIR "/tests/e2e/attach/fixtures/read_only_container.sh";
  Drill service(Words{"unshare", "--mount", "--pid", "--net", "--kill-child", script, root.path()} +
                service_command());
  ASSERT_TRUE(service.order("allow_few_calls"));
  ASSERT_EQ(service.pid(), 1);
  const pid_t outer_pid = os::list_children(service.child().pid()).at(0);

  Tracer tracer(by_pid(outer_pid));
  const uint64_t leaked = service.order("leak", 300);
  const uint64_t churned = service.order("churn", 2000);
  const Traced traced = tracer.stop();
  expect_in_process(traced);
  EXPECT_EQ(live_under(traced, "leak"), leaked) << traced.stacks().describe();
  EXPECT_EQ(traced.stacks().sum("allocated").bytes, leaked + churned);

  ASSERT_TRUE(attach(outer_pid, {"--sample-bytes", "4K"}));
  service.order("leak", 300);
  ASSERT_TRUE(detach(outer_pid));
  EXPECT_EQ(service.child().finish().status, 0);
}

Program preloading(const char* name, const std::string& library) {
  return {name, Words{"env", "LD_PRELOAD=" + library} + scenario({"every_way_to_malloc"})};
}

// Giving back 1 GiB keeps it between losing its memory and ending for longer than the capture's
// period for noticing an exec.
TEST(PlainCapture, TakesASlowExitForNoExec) {
  const Traced traced = capture_to_end(
      {"/usr/bin/python3", "-c",
       "import mmap, os; m = mmap.mmap(-1, 1 << 30, mmap.MAP_PRIVATE | mmap.MAP_POPULATE)\n"
       "print('ready', flush=True); os.read(0, 1); os._exit(0)"},
      kAtAnyCost, without_privileges());
  EXPECT_EQ(traced.recording.processes_size(), 1);
  expect_in_process(traced);
}

class SampledHooks : public ::testing::TestWithParam<Program> {};

// In most allocators, calloc, realloc or aligned_alloc goes on to malloc.
TEST_P(SampledHooks, GiveEachCallOneChance) {
  const Traced traced = capture_to_end(
      GetParam().command, kAtAnyCost + Words{"--sample-bytes", "4K"}, without_privileges());
  expect_in_process(traced);
  expect_ledger(traced, GetParam().stacks);
  EXPECT_EQ(traced.recording.sample_bytes(), 4096);
}

INSTANTIATE_TEST_SUITE_P(
    Each, SampledHooks,
    ::testing::Values(preloading("glibc", ""), preloading("jemalloc", "libjemalloc.so.2"),
                      preloading("tcmalloc", "libtcmalloc_minimal.so.4"),
                      preloading("mimalloc", "libmimalloc.so.2"),
                      Program{"musl", {attach_fixture("musl_sampled"), "every_way_to_malloc"}},
                      Program{"own_allocator",
                              {attach_fixture("own_allocator"), "every_way_to_malloc"}}));

}  // namespace
}  // namespace alloctrace::testing
