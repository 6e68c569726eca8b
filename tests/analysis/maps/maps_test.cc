#include <elf.h>
#include <gmock/gmock.h>

#include <filesystem>
#include <nlohmann/json.hpp>
#include <sstream>

#include "analysis/maps/explain_maps.h"
#include "analysis/maps/maps_report.h"
#include "base/files.h"
#include "symbolizer/worker.h"
#include "tests/support/child.h"
#include "tests/support/requirements.h"
#include "tests/support/scratch_dir.h"

namespace alloctrace::maps {
namespace {

using Json = nlohmann::json;
using symbolizer::Cause;
using symbolizer::ElfLayout;
using symbolizer::LoadExplanation;
using symbolizer::Mapping;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

LoadExplanation explain_only_load(const ElfLayout& layout, const std::vector<Mapping>& mappings) {
  std::vector<const Mapping*> of_file;
  for (const Mapping& mapping : mappings) {
    if (mapping.file == 1) of_file.push_back(&mapping);
  }
  const auto loads = find_loads(layout, of_file);
  EXPECT_EQ(loads.size(), 1U);
  return explain_load(layout, loads.at(0), mappings);
}

std::vector<std::pair<Cause, uint64_t>> causes_of(const LoadExplanation& load) {
  std::vector<std::pair<Cause, uint64_t>> causes;
  causes.reserve(load.differences.size());
  for (const auto& one : load.differences) causes.emplace_back(one.cause, one.range.bytes());
  return causes;
}

TEST(Explainer, SolvesTheClassicPuzzle) {
  const ElfLayout libc{.segments = {{{0}, {0}, 0x1ad4a0, 0x1ad4a0, PF_R | PF_X},
                                    {{0x1ad6f8}, {0x3ad6f8}, 0x5168, 0x91f8, PF_R | PF_W}},
                       .sections = {{".text", {0x20000}, 0x18d4a0, true, {0x20000}},
                                    {".data", {0x3ad6f8}, 0x5168, true, {0x1ad6f8}},
                                    {".bss", {0x3b2860}, 0x4090, false}},
                       .dwfl_end = {0x3b68f0}};
  const LoadExplanation load =
      explain_only_load(libc, {{{{0x7fd0ae16a000}, {0x7fd0ae318000}}, "r-xp", {0}, 1},
                               {{{0x7fd0ae318000}, {0x7fd0ae517000}}, "---p", {0x1ae000}, 1},
                               {{{0x7fd0ae517000}, {0x7fd0ae51b000}}, "r--p", {0x1ad000}, 1},
                               {{{0x7fd0ae51b000}, {0x7fd0ae51d000}}, "rw-p", {0x1b1000}, 1},
                               {{{0x7fd0ae51d000}, {0x7fd0ae600000}}, "rw-p", {0}, 0}});
  using P = std::pair<Cause, uint64_t>;
  EXPECT_THAT(causes_of(load),
              ElementsAre(P{Cause::kPageRounding, 0x258}, P{Cause::kSharedPage, 0x908},
                          P{Cause::kGap, 0x1ff000}, P{Cause::kSharedPage, 0x4a0},
                          P{Cause::kPageRounding, 0x258}, P{Cause::kBss, 0x4090},
                          P{Cause::kPageRounding, 0x710}));
  EXPECT_THAT(load.differences.at(1).sections, ElementsAre(".data"));
  EXPECT_THAT(load.differences.at(3).sections, ElementsAre(".text"));

  EXPECT_EQ(load.mmap, (AddressRange{{0x7fd0ae16a000}, {0x7fd0ae521000}}));
  EXPECT_EQ(load.dwfl, (AddressRange{{0x7fd0ae16a000}, {0x7fd0ae5208f0}}));

  const std::string text = maps::maps_text({.modules = {{"libc", false, "", libc.segments, load}}});
  EXPECT_THAT(text, HasSubstr("mmap  7fd0ae16a000-7fd0ae521000"));
  EXPECT_THAT(text, HasSubstr("dwfl  7fd0ae16a000-7fd0ae5208f0"));
  EXPECT_THAT(text,
              HasSubstr("mmap ends 1,808 bytes (0x710) after dwfl: page rounding after .bss"));
}

TEST(Explainer, TellsAlignmentAndHolesFromWhatItCannotExplain) {
  const ElfLayout layout{.is_fixed = true,
                         .segments = {{{0}, {0x3ff000}, 0x1000, 0x1000, PF_R | PF_X},
                                      {{0x1000}, {0x403000}, 0x1000, 0x1000, PF_R}},
                         .dwfl_start = {0x200000},
                         .dwfl_end = {0x404000}};
  const LoadExplanation load =
      explain_only_load(layout, {{{{0x3ff000}, {0x400000}}, "r-xp", {0}, 1},
                                 {{{0x402000}, {0x403000}}, "r--p", {0}, 2, "/lodger"},
                                 {{{0x403000}, {0x406000}}, "r--p", {0x1000}, 1}});
  using P = std::pair<Cause, uint64_t>;
  ASSERT_THAT(causes_of(load), ElementsAre(P{Cause::kAlignment, 0x1ff000}, P{Cause::kGap, 0x2000},
                                           P{Cause::kGap, 0x1000}, P{Cause::kUnknown, 0x2000}));
  EXPECT_FALSE(load.differences[1].in_mmap);
  EXPECT_EQ(load.differences[2].occupant, "/lodger");
}

TEST(Explainer, KnowsThatTheVdsoIsMappedWhole) {
  const ElfLayout vdso{.segments = {{{0}, {0}, 0xebc, 0xebc, PF_R | PF_X}}, .dwfl_end = {0xebc}};
  using P = std::pair<Cause, uint64_t>;
  EXPECT_THAT(causes_of(explain_only_load(
                  vdso, {{{{0xf7fa5000}, {0xf7fa7000}}, "r-xp", {0}, 1, "[vdso]"}})),
              ElementsAre(P{Cause::kPageRounding, 0x144}, P{Cause::kWholeImage, 0x1000}));
}

std::string fixture(const std::string& name) {
  return std::filesystem::canonical(FIXTURE_DIR "/" + name);
}
uint64_t hex(const std::string& text) { return std::stoull(text, nullptr, 16); }

// A process that has loaded a library.
class Host {
 public:
  explicit Host(const std::vector<std::string>& command) : child_(command) {
    EXPECT_TRUE(child_.await("ready")) << child_.err();
  }
  Host(const std::string& library, const std::string& action)
      : Host({fixture("host"), library, action}) {}

  pid_t pid() const { return child_.pid(); }
  Json report() const { return Json::parse(maps::explain_maps({pid(), true}).value()); }

  // The values that it printed after `key`, ascending.
  std::vector<uint64_t> said(const std::string& key) const {
    std::vector<uint64_t> values;
    std::istringstream words(child_.out());
    for (std::string name, value; words >> name >> value;) {
      if (name == key) values.push_back(hex(value));
    }
    std::ranges::sort(values);
    return values;
  }

 private:
  testing::Child child_;
};

std::vector<Json> where(const Json& array, const std::string& key, const Json& value) {
  std::vector<Json> found;
  for (const Json& item : array) {
    if (item.at(key) == value) found.push_back(item);
  }
  return found;
}

void expect_mappings_of_proc(const Json& module, pid_t pid) {
  const std::string path = module["path"];
  SCOPED_TRACE(path);
  std::string ours;
  for (const Json& mapping : module["mappings"]) {
    if (mapping["pgoff"].is_null()) continue;
    ours += fmt::format("{:08x}-{:08x} {} {:08x}\n", hex(mapping["start"]), hex(mapping["end"]),
                        mapping["permissions"].get<std::string>(), hex(mapping["pgoff"]));
  }
  std::string kernels;
  std::istringstream maps(read_file(fmt::format("/proc/{}/maps", pid), 1 << 20).value());
  for (std::string line; std::getline(maps, line);) {
    if (line.ends_with(" " + path)) kernels += line.substr(0, line.find(' ') + 14) + "\n";
  }
  EXPECT_EQ(ours, kernels);
}

// The dwfl extent ends with readelf's last segment, and every byte of it is either a segment's
// contents or in exactly one difference.
void expect_extent_of_readelf(const Json& module) {
  const std::string path = module["path"];
  SCOPED_TRACE(path);
  uint64_t end = 0;
  uint64_t accounted = 0;
  std::istringstream headers(testing::run({"/usr/bin/readelf", "-lW", path}).out);
  for (std::string word, offset, vaddr, paddr, filesz, memsz; headers >> word;) {
    if (word != "LOAD") continue;
    headers >> offset >> vaddr >> paddr >> filesz >> memsz;
    end = hex(vaddr) + hex(memsz);
    accounted += hex(filesz);
  }
  EXPECT_EQ(hex(module["dwfl"]["end"]), hex(module["bias"]) + end);
  for (const Json& one : where(module["differences"], "in_dwfl", true)) {
    accounted += one["bytes"].get<uint64_t>();
  }
  EXPECT_EQ(accounted, module["dwfl"]["bytes"]);
  const Json last = module["differences"].back();
  EXPECT_EQ(last["start"], module["dwfl"]["end"]);
  EXPECT_EQ(last["end"], module["mmap"]["end"]);
  EXPECT_EQ(last["cause"], "page_rounding");
}

TEST(Maps, AccountsForEveryByteOfRealProcesses) {
  const std::tuple<const char*, const char*, const char*> cases[] = {
      {"host", "bfd.so", "bss"},
      {"host_fixed", "lld.so", "shared_page"},
      {"host", "aligned.so", "gap"}};
  for (const auto& [program, library, cause] : cases) {
    const Host host(std::vector{fixture(program), fixture(library)});
    const Json report = host.report();
    EXPECT_EQ(report["unknown_bytes"], 0);
    EXPECT_EQ(report["other_files"], Json::array());
    EXPECT_EQ(report["modules"].size(), 5U);  // with libc, ld.so and the vDSO
    for (const Json& module : report["modules"]) {
      expect_mappings_of_proc(module, host.pid());
      if (module["path"] != "[vdso]") expect_extent_of_readelf(module);  // it has no file
    }

    const Json module = where(report["modules"], "path", fixture(library)).at(0);
    EXPECT_THAT(host.said("bias"), ElementsAre(hex(module["bias"])));
    EXPECT_FALSE(where(module["differences"], "cause", cause).empty()) << module.dump(2);
    EXPECT_EQ(where(module["differences"], "cause", "bss").at(0)["sections"].back(), ".bss");
  }
}

TEST(Maps, ExplainsOnlyTheModulesThatWereAskedFor) {
  const Host host(std::vector{fixture("host"), fixture("bfd.so")});
  const std::pair<std::string, std::string> cases[] = {
      {"libc", "/libc.so.6"}, {"b?d*", "/bfd.so"}, {fixture("host"), "/host"}, {"vdso", "[vdso]"}};
  for (const auto& [pattern, path] : cases) {
    const Json modules = Json::parse(explain_maps({host.pid(), true, pattern}).value())["modules"];
    ASSERT_EQ(modules.size(), 1U) << pattern;
    EXPECT_THAT(modules[0]["path"].get<std::string>(), ::testing::EndsWith(path));
  }
  EXPECT_THAT(explain_maps({host.pid(), true, "lib"}).error().message, HasSubstr("bfd.so"));
}

TEST(Maps, TellsTwoLoadsOfAFileAndAPlainMappingApart) {
  for (const char* library : {"bfd.so", "lld.so"}) {
    const Host host(fixture(library), "twice");
    const Json report = host.report();
    std::vector<uint64_t> biases;
    for (const Json& module : where(report["modules"], "path", fixture(library))) {
      biases.push_back(hex(module["bias"]));
    }
    EXPECT_EQ(biases, host.said("bias"));
    EXPECT_EQ(report["unknown_bytes"], 0);
    EXPECT_EQ(where(report["other_files"], "path", fixture(library)).at(0)["mappings"].size(), 1U);
  }
}

TEST(Maps, FindsThePageThatWasTamperedWith) {
  const std::pair<const char*, const char*> cases[] = {
      {"unmap", "unmapped"}, {"replace", "replaced"}, {"shuffle", "unknown"}};
  for (const auto& [action, cause] : cases) {
    for (const char* library : {"bfd.so", "lld.so"}) {
      SCOPED_TRACE(fmt::format("{} {}", action, library));
      const Host host(fixture(library), action);
      const auto modules = where(host.report()["modules"], "path", fixture(library));
      ASSERT_EQ(modules.size(), 1U);
      const auto found = where(modules[0]["differences"], "cause", cause);
      ASSERT_EQ(found.size(), 1U);
      EXPECT_THAT(host.said("page"), ElementsAre(hex(found[0]["start"])));
      EXPECT_EQ(found[0]["bytes"], 4096);
      EXPECT_EQ(found[0]["sections"], Json({".rodata"}));
      EXPECT_EQ(host.report()["unknown_bytes"], cause == std::string("unknown") ? 4096 : 0);
      EXPECT_THAT(maps::explain_maps({host.pid()}).value(),
                  HasSubstr(cause == std::string("unknown") ? "UNKNOWN for 4,096 bytes"
                                                            : "has a known cause"));
    }
  }
}

TEST(Maps, ReadsTheFileThatWasMappedAfterAnUpgrade) {
  REQUIRE_ROOT();
  const testing::ScratchDir scratch;
  const std::string path = scratch.path("odd \x1b[2J name.so");
  std::filesystem::copy_file(fixture("lld.so"), path);
  const Host host(path, "");
  const Json before =
      where(host.report()["modules"], "path", scratch.path("odd \\x1b[2J name.so")).at(0);
  std::filesystem::remove(path);
  std::filesystem::copy_file(fixture("bfd.so"), path);

  Json after = where(host.report()["modules"], "deleted", true).at(0);
  after["deleted"] = false;
  EXPECT_EQ(after, before);
}

TEST(Maps, WorksOnAUsersOwnProcessesOnly) {
  REQUIRE_ROOT();
  const testing::ScratchDir scratch;
  std::filesystem::permissions(scratch.path(), std::filesystem::perms(0755));
  const auto copy = [&](const std::string& from, const char* name) {
    std::filesystem::copy_file(from, scratch.path(name));
    std::filesystem::permissions(scratch.path(name), std::filesystem::perms(0755));
    return scratch.path(name);
  };
  const std::string self = copy("/proc/self/exe", "explain");
  const std::string library = copy(fixture("lld.so"), "lld.so");
  const auto as_nobody = [](std::vector<std::string> command) {
    command.insert(command.begin(),
                   {"/usr/bin/setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"});
    return command;
  };
  const auto explain = [&](const Host& host) {
    return testing::run(as_nobody({self, "--explain", std::to_string(host.pid())})).out;
  };

  const Host own(as_nobody({copy(fixture("host"), "host"), library}));
  EXPECT_THAT(explain(own), HasSubstr("\n" + library + "\n  mmap "));
  std::filesystem::remove(library);
  EXPECT_THAT(explain(own), HasSubstr(library + " (deleted): only root can open a deleted file"));
  EXPECT_THAT(explain(Host(fixture("lld.so"), "")), HasSubstr("not allowed"));
}

TEST(Maps, SaysWhenThereIsNoSuchProcess) {
  EXPECT_THAT(maps::explain_maps({INT32_MAX}).error().message, HasSubstr("no such process"));
}

}  // namespace
}  // namespace alloctrace::maps

int main(int argc, char** argv) {
  alloctrace::symbolizer::serve_if_worker(argc, argv);
  if (argc == 3 && argv[1] == std::string_view("--explain")) {  // for a test, as another user
    const auto text = alloctrace::maps::explain_maps({std::atoi(argv[2])});
    std::fputs(text ? text->c_str() : text.error().message.c_str(), stdout);
    return 0;
  }
  ::testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
}
