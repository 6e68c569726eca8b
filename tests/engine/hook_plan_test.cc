// Plans for this machine's own allocators, against what binutils say of the files.
#include "engine/probes/hook_plan.h"

#include <fcntl.h>
#include <gmock/gmock.h>

#include <map>
#include <set>
#include <sstream>

#include "abi/injected.h"
#include "base/files.h"
#include "symbolizer/worker.h"
#include "tests/support/child.h"
#include "tests/support/scratch_dir.h"

namespace alloctrace::engine {
namespace {

using ::testing::HasSubstr;

const std::string kLibraryFolder = "/usr/lib/x86_64-linux-gnu/";

symbolizer::ElfSummary summary_of(const std::string& path) {
  const UniqueFd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  return symbolizer::Worker().inspect(file.get(), allocator_symbols({})).value();
}

// In these libraries an address in code is also its file offset.
std::map<std::string, uint64_t> exports_of(const std::string& path) {
  std::istringstream lines(
      testing::run({"/usr/bin/nm", "-D", "--defined-only", "--without-symbol-versions", path}).out);
  std::map<std::string, uint64_t> addresses;
  for (std::string address, type, name; lines >> address >> type >> name;)
    addresses[name] = std::stoull(address, nullptr, 16);
  return addresses;
}

// Where a call of `address` comes to, past any jump that begins the function.
uint64_t past_leading_jumps(const std::string& path, uint64_t address,
                            const std::map<std::string, uint64_t>& exports) {
  const std::string listing = testing::run({"/usr/bin/objdump", "-d", "--no-show-raw-insn",
                                            fmt::format("--start-address={}", address),
                                            fmt::format("--stop-address={}", address + 15), path})
                                  .out;
  std::istringstream first(listing.substr(listing.find(":\t") + 2));
  std::string mnemonic, target, label;
  first >> mnemonic >> target >> label;
  if (mnemonic != "jmp") return address;
  return past_leading_jumps(path,
                            label.ends_with("@plt>")
                                ? exports.at(label.substr(1, label.find('@') - 1))
                                : std::stoull(target, nullptr, 16),
                            exports);
}

struct PlannedLibrary {
  std::string name;
  std::string path;
};
void PrintTo(const PlannedLibrary& library, std::ostream* out) { *out << library.name; }

class HookPlan : public ::testing::TestWithParam<PlannedLibrary> {
 protected:
  void SetUp() override {
    const auto plan = plan_hooks(summary_of(path_), path_);
    ASSERT_TRUE(plan) << plan.error().message;
    hooks_ = *plan;
  }

  // Throws if it has none.
  const HookPoint& hook_of(const std::string& function) const {
    const FileOffset start{past_leading_jumps(path_, exports_.at(function), exports_)};
    const auto found = std::ranges::find(hooks_, start, [](auto& h) { return h.prologue.start; });
    if (found == hooks_.end()) throw std::runtime_error(function + " has no hook");
    return *found;
  }

  const std::string path_ = GetParam().path;
  const std::map<std::string, uint64_t> exports_ = exports_of(path_);
  std::vector<HookPoint> hooks_;
};

TEST_P(HookPlan, ReadsTheArgumentsThatTheCStandardGives) {
  const auto site = [](int role, int size, int count, int pointer) {
    using ::testing::_;
    return ::testing::FieldsAre(role, size, count, pointer, _, _, _, _);
  };
  EXPECT_THAT(hook_of("malloc").site, site(ROLE_ALLOCATE, 1, 0, 0));
  EXPECT_THAT(hook_of("calloc").site, site(ROLE_ALLOCATE, 2, 1, 0));
  EXPECT_THAT(hook_of("realloc").site, site(ROLE_REALLOCATE, 2, 0, 1));
  EXPECT_THAT(hook_of("aligned_alloc").site, site(ROLE_ALLOCATE, 2, 0, 0));
  EXPECT_THAT(hook_of("posix_memalign").site, site(ROLE_ALLOCATE, 3, 0, 1));
  EXPECT_THAT(hook_of("free").site, site(ROLE_FREE, 0, 0, 1));

  EXPECT_EQ(hook_of("free").check, HookPoint::Check::kFree);
  for (const char* name : {"calloc", "realloc", "aligned_alloc", "posix_memalign"})
    EXPECT_EQ(hook_of(name).check, HookPoint::Check::kNone) << name;

  const bool has_find_object = exports_.contains("_dl_find_object");
  EXPECT_EQ(std::ranges::count(hooks_, ROLE_FIND_OBJECT, [](auto& h) { return h.site.role; }),
            has_find_object ? 1 : 0);
}

TEST_P(HookPlan, OverwritesNoOtherHookAndNoFunctionsEntry) {
  const std::string file = read_file(path_, 1 << 26).value();
  std::multiset<uint64_t> entries;
  for (const auto& [name, address] : exports_) entries.insert(address);
  std::set<uint64_t> starts;
  for (const HookPoint& hook : hooks_) {
    EXPECT_TRUE(starts.insert(hook.prologue.start.value).second);
    entries.insert(hook.prologue.start.value);
  }
  EXPECT_LE(hooks_.size(), MAX_ENTRY_POINTS);
  for (const HookPoint& hook : hooks_) {
    const uint64_t start = hook.prologue.start.value;
    EXPECT_EQ(hook.prologue.code, file.substr(start, hook.prologue.code.size()));
    EXPECT_GE(*entries.upper_bound(start), start + hook.prologue.kept_bytes + 5) << start;
  }
}

const PlannedLibrary kWithOperators[] = {{"jemalloc", kLibraryFolder + "libjemalloc.so.2"},
                                         {"tcmalloc", kLibraryFolder + "libtcmalloc.so.4"},
                                         {"mimalloc", kLibraryFolder + "libmimalloc.so.2"}};

INSTANTIATE_TEST_SUITE_P(Libc, HookPlan,
                         ::testing::Values(PlannedLibrary{"glibc", kLibraryFolder + "libc.so.6"},
                                           PlannedLibrary{"musl",
                                                          "/usr/lib/x86_64-linux-musl/libc.so"}));
INSTANTIATE_TEST_SUITE_P(Others, HookPlan, ::testing::ValuesIn(kWithOperators));

class HookPlanOfOperators : public HookPlan {};

TEST_P(HookPlanOfOperators, HasMallocStandInForNew) {
  for (const char* name : {"_Znwm", "_Znam"}) {
    const HookPoint& hook = hook_of(name);
    EXPECT_EQ(&hooks_.at(hook.substitute.value_or(-1)), &hook_of("malloc")) << name;
    EXPECT_EQ(hook.alignment_argument, 0);
  }
  const HookPoint& aligned = hook_of("_ZnwmSt11align_val_t");
  EXPECT_EQ(hooks_.at(aligned.substitute.value_or(-1)).site.size_argument, 2);
  EXPECT_EQ(aligned.alignment_argument, 2);
  for (const char* name : {"_ZdlPv", "_ZdaPv"}) EXPECT_EQ(hook_of(name).site.role, ROLE_FREE);
  for (size_t i = 0; i < hooks_.size(); ++i) {
    EXPECT_TRUE(!hooks_[i].substitute || hooks_[i].substitute < i) << i;
  }
}

INSTANTIATE_TEST_SUITE_P(Others, HookPlanOfOperators, ::testing::ValuesIn(kWithOperators));

std::string why_no_plan(const symbolizer::ElfSummary& file) {
  const auto plan = plan_hooks(file, "libx.so");
  return plan ? "there is one" : plan.error().message;
}

// It aborts when a block from malloc is given to operator delete.
TEST(NoHookPlan, ForTcmallocsDebuggingBuild) {
  auto file = summary_of(kLibraryFolder + "libtcmalloc_debug.so.4");
  EXPECT_THAT(why_no_plan(file), HasSubstr("libx.so"));
  // Debian's build also has a function without room for a jump, which is found first.
  std::erase_if(file.functions, [](const auto& function) { return !function.prologue; });
  EXPECT_THAT(why_no_plan(file), HasSubstr("libx.so has an operator new of its own"));
}

TEST(NoHookPlan, WhereOneFunctionHasNoRoomForAJump) {
  const testing::ScratchDir scratch;
  const std::string source = scratch.write("a.s", R"(
    .globl malloc, free; .type malloc, @function; .type free, @function
    malloc: push %rbx; mov %rdi, %rbx; xor %eax, %eax; pop %rbx; ret; .size malloc, . - malloc
    free: ret; .size free, 1
)");
  ASSERT_EQ(testing::run({"cc", "-shared", "-nostdlib", source, "-o", scratch.path("a")}).status,
            0);
  EXPECT_THAT(why_no_plan(summary_of(scratch.path("a"))), HasSubstr("free in libx.so has no room"));
}

}  // namespace
}  // namespace alloctrace::engine
