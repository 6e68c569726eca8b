#include "tests/e2e/transparency/programs.h"

namespace alloctrace::testing {
namespace {

constexpr const char* kPidsAndAddresses = "==[0-9]+==|(pid=|tid=|process )[0-9]+|0x[0-9a-fA-F]+:?";

std::string built(const std::string& name) { return FIXTURE_DIR "/" + name; }
std::string script(const std::string& name) { return FIXTURE_SOURCE_DIR "/" + name; }

// GCC 12's runtimes cannot start where the kernel randomises more than 28 bits of an address.
Program sanitized(const std::string& name, int status, const std::string& finding) {
  return {name,
          {"setarch", "--addr-no-randomize", built(name)},
          status,
          finding,
          Heap::kMayBeSkipped,
          kPidsAndAddresses};
}

}  // namespace

std::vector<Program> programs() {
  const std::string plain = built("plain");
  return {
      sanitized("asan", 1, "4000 byte(s) leaked in 4 allocation(s)"),
      sanitized("ubsan", 0, "runtime error: signed integer overflow"),
      sanitized("tsan", 66, "ThreadSanitizer: data race"),
      sanitized("lsan", 23, "4000 byte(s) leaked in 4 allocation(s)"),
      {"gdb",
       {"gdb", "-batch", "-nx", "-readnever", "-x", script("count_mallocs.gdb"), plain},
       0,
       "malloc was hit 200 times",
       Heap::kMayBeSkipped,
       kPidsAndAddresses},
      // Only these calls, because the loader makes others for a preloaded library.
      {"strace",
       {"strace", "-o", "calls.txt", "-a", "0", "-e", "trace=write,exit_group", plain},
       0,
       "exit_group(0)",
       Heap::kMayBeSkipped,
       R"(PID\.\\n", [0-9]+\) = [0-9]+)"},
      {"valgrind",
       {"valgrind", "-q", "--error-exitcode=9", "--read-inline-info=no", built("read_past_end")},
       9,
       "Invalid read of size 1",
       Heap::kMayBeSkipped,
       kPidsAndAddresses},
      {"makecontext", {built("ucontexts")}, 0, "sum 10100"},
      {"boost_context", {built("fibers")}, 0, "sum 10100, caught 2"},
      {"boehm_collector", {built("collector")}, 0, "sum 499500, garbage was collected"},
      {"jvm",
       {"java", "-Xmx32m", "-Xint", "-XX:+UseSerialGC", "-XX:-UsePerfData", "-cp", built(""),
        "Compress"},
       0,
       "restored 100000"},
      {"node", {"node", script("compress.js")}, 0, "restored 100000"},
      {"go_with_cgo", {built("cgo")}, 0, "sum 19800"},
      {"alternate_signal_stack", {built("signal_stack")}, 0, "handled 100 signals"},
      {"signal_profiler", {built("signal_profiler")}, 0, "0 of 100 backtraces were cut short"},
      {"build", {"sh", script("build.sh"), built("plain_with_jemalloc")}, 0, "the copies are true"},
      {"libc_mapped_while_traced",
       {built("own_libc"), "after"},
       0,
       "the mapping equals the file",
       Heap::kMayBeSkipped},
      {"libc_mapped_before_tracing",
       {built("own_libc"), "before"},
       0,
       "the mapping equals the file",
       Heap::kMayBeSkipped},
  };
}

}  // namespace alloctrace::testing
