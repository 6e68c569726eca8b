// The life of the .deb under real dpkg and systemd.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <string>

#include "tests/e2e/guest/units.h"
#include "tests/support/child.h"
#include "tests/support/eventually.h"

namespace alloctrace::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::HasSubstr;

const std::string kDeb = PACKAGE_DIR "/alloctrace_" ALLOCTRACE_VERSION "_amd64.deb";
const std::string kNextDeb = "/tmp/next.deb";
const std::string kUnit = "alloctrace.service";
const std::string kConffile = "/etc/alloctrace/config.toml";
const std::string kEnabled = "/etc/systemd/system/multi-user.target.wants/alloctrace.service";

// /usr becomes writable, in memory. dpkg is told of the declared dependencies alone, which keeps it
// from reading the lists of all the host's files.
constexpr const char* kPrepare = R"sh(
  mkdir /tmp/upper /tmp/work
  mount -t overlay -o lowerdir=/usr,upperdir=/tmp/upper,workdir=/tmp/work usr /usr
  # The overlay shows again what the guest's init hid; and a container's policy forbids restarts.
  rm -rf /usr/lib/systemd/system/*.target.wants /usr/lib/systemd/system-generators \
    /usr/sbin/policy-rc.d
  cp "$2" /usr/bin

  dpkg-deb --raw-extract "$0" /tmp/next
  names=$(sed -n 's/ ([^)]*)//g; s/, /|/g; s/+/[+]/g; s/^Depends: //p' /tmp/next/DEBIAN/control)
  awk -v RS= -v ORS='\n\n' "/(Package|Provides): ($names)[ ,\\n]/" /var/lib/dpkg/status >/tmp/status
  mount -t tmpfs dpkg /var/lib/dpkg
  mkdir /var/lib/dpkg/info /var/lib/dpkg/updates
  cp /tmp/status /var/lib/dpkg

  sed -i '/^Version:/s/$/+next/' /tmp/next/DEBIAN/control
  dpkg-deb -Znone --build /tmp/next "$1"
  rm -r /tmp/next
)sh";

// By its whole path: the build's own programs come first on PATH.
std::string installed_cli(const std::vector<std::string>& arguments) {
  return output_of(std::vector<std::string>{"/usr/bin/alloctrace"} + arguments);
}

class Package : public ::testing::Test {
 protected:
  void SetUp() override {
    ASSERT_TRUE(std::getenv("ALLOCTRACE_GUEST") != nullptr && fs::exists("/run/systemd/system"))
        << "this test takes over the machine: run it with scripts/test-guest";
    output_of({"sh", "-ec", kPrepare, kDeb, kNextDeb, HOARDER_PROGRAM});
  }

  void TearDown() override {
    if (HasFailure()) std::cout << run({"journalctl", "--lines=40", "--unit", kUnit}).out;
  }
};

TEST_F(Package, IsInstalledStartedUpgradedAndRemoved) {
  output_of({"dpkg", "--install", kDeb});
  EXPECT_EQ(unit_property(kUnit, "ActiveState"), "inactive");
  EXPECT_EQ(unit_property(kUnit, "UnitFileState"), "disabled");

  output_of({"sed", "-i", R"(/^\[listen]/a address = "localhost:9747")", kConffile});
  output_of({"systemctl", "enable", "--now", "alloctrace"});
  ASSERT_TRUE(fs::is_symlink(kEnabled));
  Hoarder survivor("survivor.service");
  {
    Hoarder victim("victim.service");
    victim.tell(HOARD_HUGE_PAGES);
    ASSERT_EQ(kill(victim.pid(), SIGABRT), 0);
    ASSERT_TRUE(eventually([] {
      return run({"/usr/bin/alloctrace", "dumps", "latest"}).status == 0;
    }));
  }
  const std::string dump = installed_cli({"dumps", "latest"});
  EXPECT_THAT(dump, HasSubstr("hoard_huge_pages"));

  const std::string old_daemon = unit_property(kUnit, "MainPID");
  output_of({"dpkg", "--install", kNextDeb});
  const std::string new_daemon = unit_property(kUnit, "MainPID");
  EXPECT_NE(new_daemon, old_daemon);
  EXPECT_EQ(fs::read_symlink("/proc/" + new_daemon + "/exe"), "/usr/bin/alloctraced");
  EXPECT_EQ(installed_cli({"dumps", "latest"}), dump);
  EXPECT_THAT(installed_cli({"ps"}), HasSubstr("survivor"));
  // The edited config was kept, and the sandbox lets it listen.
  EXPECT_THAT(output_of({"curl", "--silent", "--show-error", "http://localhost:9747/metrics"}),
              HasSubstr("survivor"));

  output_of({"dpkg", "--remove", "alloctrace"});
  EXPECT_FALSE(fs::exists("/proc/" + new_daemon));
  EXPECT_FALSE(fs::exists("/run/alloctrace/api.sock"));
  EXPECT_FALSE(fs::exists("/usr/bin/alloctraced"));
  EXPECT_TRUE(fs::exists(kConffile));
  EXPECT_FALSE(fs::is_empty("/var/lib/alloctrace/dumps"));
  survivor.tell(HOARD_HEAP);

  output_of({"dpkg", "--purge", "alloctrace"});
  EXPECT_EQ(output_of({"find", "/etc", "/var/lib", "/tmp/upper", "-name", "*alloctrace*"}), "");
}

}  // namespace
}  // namespace alloctrace::testing
