// The accounting scenarios, on each allocator and by each way of seeing a call end.
#include "tests/e2e/tracing/traced.h"

namespace alloctrace::testing {
namespace {

struct Subject {
  const char* name;
  const char* program;
  const char* preload = "";
  const char* flag = "--no-return-probes";
};

void PrintTo(const Subject& subject, std::ostream* out) { *out << subject.name; }

class Accounting : public ::testing::TestWithParam<Subject> {
 protected:
  static Words command(const char* name) {
    return {"env", std::string("LD_PRELOAD=") + GetParam().preload, fixture(GetParam().program),
            name};
  }

  static void expect_exact(const Traced& traced) {
    expect_ledger(traced);
    const proto::Process& process = *traced.recording.processes().rbegin();
    EXPECT_EQ(process.abandoned_calls(), 0U);
    for (const proto::Allocator& allocator : process.allocators())
      EXPECT_TRUE(allocator.covered()) << allocator.ShortDebugString();
  }
};

TEST_P(Accounting, IsExactUnderRun) {
  REQUIRE_ROOT();
  for (const char* name : {"standard_calls", "zero_sizes", "memset_between_calls", "heap_refusals",
                           "peak", "temporaries", "spacetime", "realloc_race"}) {
    SCOPED_TRACE(name);
    expect_exact(trace_run(command(name), {GetParam().flag}));
  }
  // While one thread changes the address space, the others' stacks are copied to the tracer.
  expect_exact(trace_run(command("trading_threads"), {GetParam().flag, "--buffer-bytes", "512M"}));
}

TEST_P(Accounting, IsExactUnderCapture) {
  REQUIRE_ROOT();
  expect_exact(Capture(command("older_blocks"), {GetParam().flag}).finish());
}

INSTANTIATE_TEST_SUITE_P(
    Each, Accounting,
    ::testing::Values(Subject{"glibc", "scenarios"},
                      Subject{"glibc_by_return_probes", "scenarios", "", "--return-probes"},
                      Subject{"musl", "musl_shared"}, Subject{"musl_static", "musl_static"},
                      Subject{"jemalloc", "scenarios", "libjemalloc.so.2"},
                      Subject{"tcmalloc", "scenarios", "libtcmalloc_minimal.so.4"},
                      Subject{"mimalloc", "scenarios", "libmimalloc.so.2"}));

}  // namespace
}  // namespace alloctrace::testing
