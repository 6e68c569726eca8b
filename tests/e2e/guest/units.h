// The guest's systemd, and the services that the tests have it run.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <string>
#include <vector>

#include "base/unique_fd.h"
#include "tests/e2e/guest/hoarder.h"
#include "tests/support/scratch_dir.h"

namespace alloctrace::testing {

// Puts the programs and the units where a package would. Throws anywhere but in a guest
// that was booted with --systemd.
void install_alloctrace();

// The output of a command that has to succeed. Throws if it does not.
std::string output_of(const std::vector<std::string>& command);

std::string unit_property(const std::string& unit, const std::string& name);

// hoarder.c as a service of an ordinary user. It is running when the constructor returns.
class Hoarder {
 public:
  explicit Hoarder(std::string unit, const std::string& slice = "system.slice",
                   const std::vector<std::string>& command = {"/usr/bin/hoarder"});
  Hoarder(const Hoarder&) = delete;
  Hoarder& operator=(const Hoarder&) = delete;
  ~Hoarder();

  const std::string& unit() const { return unit_; }
  pid_t pid() const { return pid_; }

  // Returns when it has obeyed.
  void tell(hoarder_order order);

  // A line of /proc/PID/status, such as "RssAnon".
  uint64_t status_bytes(const std::string& name) const;

 private:
  std::string unit_;
  ScratchDir folder_;
  UniqueFd orders_, replies_;
  pid_t pid_ = 0;
};

}  // namespace alloctrace::testing
