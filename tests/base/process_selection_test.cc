#include "base/process_selection.h"

#include <gmock/gmock.h>

#include <vector>

namespace alloctrace {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

std::set<uint32_t> chosen_by(const ProcessSelection& selection) {
  const std::vector<ProcessIdentity> processes{
      {12, 11, "sh", "/usr/bin/dash", "web.service"},
      {1, 0, "systemd", "/usr/lib/systemd/systemd"},
      {10, 1, "nginx", "/usr/sbin/nginx", "web.service"},
      {11, 10, "worker", "/usr/sbin/nginx (deleted)", "web.service"},
      {20, 1, "nginx", "/opt/server", "docker-0123.scope", {"0123456789ab"}},
      {21, 20, "a-very-long-nam", "/opt/a-very-long-name", "", {"cache"}}};
  return selection.choose(processes);
}

TEST(ProcessSelection, TakesTheNameOfAProcessOrOfItsProgram) {
  EXPECT_THAT(chosen_by({.name = "nginx"}), ElementsAre(10, 11, 20));
  EXPECT_THAT(chosen_by({.name = "/usr/sbin/nginx"}), ElementsAre(10, 11));
  EXPECT_THAT(chosen_by({.name = "a-very-long-name"}), ElementsAre(21));
  EXPECT_THAT(chosen_by({.name = "s[ye]*"}), ElementsAre(1, 20));
  EXPECT_THAT(chosen_by({.name = "ngin"}), IsEmpty());
}

TEST(ProcessSelection, TakesAUnitWithoutItsSuffixAndAContainersWholeId) {
  EXPECT_THAT(chosen_by({.unit = "web"}), ElementsAre(10, 11, 12));
  EXPECT_THAT(chosen_by({.unit = "web.service"}), ElementsAre(10, 11, 12));
  EXPECT_THAT(chosen_by({.unit = "docker-0123"}), IsEmpty());
  EXPECT_THAT(chosen_by({.container = "0123456789ab" + std::string(52, 'f')}), ElementsAre(20));
  EXPECT_THAT(chosen_by({.container = "0123456789ab" + std::string(52, 'z')}), IsEmpty());
  EXPECT_THAT(chosen_by({.container = "cache"}), ElementsAre(21));
  EXPECT_THAT(chosen_by({.container = "*"}), ElementsAre(20, 21));
}

TEST(ProcessSelection, NeedsEveryConditionOfAllButDescendants) {
  EXPECT_THAT(chosen_by({.name = "nginx", .unit = "web"}), ElementsAre(10, 11));
  EXPECT_THAT(chosen_by({.pid = 20, .unit = "web"}), IsEmpty());
  EXPECT_THAT(chosen_by({.pid = 10}), ElementsAre(10));
  EXPECT_THAT(chosen_by({.pid = 10, .children = true}), ElementsAre(10, 11, 12));
  EXPECT_THAT(chosen_by({.name = "server", .children = true}), ElementsAre(20, 21));
}

// A recording can have that, where PIDs were used again.
TEST(ProcessSelection, EndsWhenParentsFormALoop) {
  const std::vector<ProcessIdentity> processes{{5, 6}, {6, 5}, {7, 7}};
  EXPECT_THAT((ProcessSelection{.pid = 5, .children = true}.choose(processes)), ElementsAre(5, 6));
}

TEST(ProcessSelection, IsDescribedAsFlagsWithoutControlCharacters) {
  EXPECT_EQ((ProcessSelection{7, "a\x1b", "web", "c"}.describe()),
            R"(--pid 7 --name a\x1b --unit web --container c)");
}

}  // namespace
}  // namespace alloctrace
