// The table of entry points, against what this machine's allocators export.
#include "engine/probes/entry_points.h"

#include <gmock/gmock.h>

#include <regex>
#include <sstream>

#include "tests/support/child.h"

namespace alloctrace::engine {
namespace {

// They reach a function of the table, and hand on its block as it is.
constexpr const char* kGoThroughAnEntryPoint =
    "(mi_|mi_heap_)?realpath|mi_wcsdup|mi_w?dupenv_s|(mi_)?reallocarr";

// They neither hand out nor take back a block that the program could use or leak.
constexpr const char* kHaveNoBlocks =
    // For questions and settings.
    "mallctl.*|[ns]allocx|tc_nallocx|(tc_|mi_)?mall(info|opt)|"
    "(tc_|mi_)?malloc_(size|usable_size|good_size|stats.*)|mi_(usable|good)_size|"
    "tc_(version|query_new_mode|set_new_mode)|Malloc(Extension|Hook)_.*|"
    "mi_(option|stats|register|thread|process|debug|is)_.*|mi_version|"
    "mi_(heap_)?(check_owned|collect|contains_block|visit_blocks)|"
    // For heaps and arenas as wholes. mi_heap_delete moves its blocks to another heap.
    "mi_heap_(new.*|delete|[gs]et_default|get_backing)|mi_arena_area|mi_(reserve|manage)_.*|"
    // gperftools' wrappers of mapping calls, and its insides.
    "mmap(64)?|mremap|munmap|sbrk|RunningOnValgrind|TCMallocGetenvSafe|_Z[N0-9].*|_ZSt.*";

class InstalledAllocator : public ::testing::TestWithParam<const char*> {};

TEST_P(InstalledAllocator, ExportsNoFunctionThatIsNotClassified) {
  const std::regex classified(std::string(kGoThroughAnEntryPoint) + "|" + kHaveNoBlocks);
  std::istringstream lines(testing::run({"nm", "-D", "--defined-only", "--without-symbol-versions",
                                         std::string("/usr/lib/x86_64-linux-gnu/") + GetParam()})
                               .out);
  size_t followed = 0;
  for (std::string address, type, name; lines >> address >> type >> name;) {
    if (type != "T" && type != "W" && type != "i") continue;
    followed += entry_points().count(name);
    EXPECT_TRUE(entry_points().contains(name) || std::regex_match(name, classified)) << name;
  }
  EXPECT_GT(followed, 30U);
}

INSTANTIATE_TEST_SUITE_P(Each, InstalledAllocator,
                         ::testing::Values("libjemalloc.so.2", "libtcmalloc_minimal.so.4",
                                           "libmimalloc.so.2"));

}  // namespace
}  // namespace alloctrace::engine
