#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace alloctrace::daemon {

// Whom the agent watches. With neither, the whole host.
struct Scope {
  pid_t pid = 0;          // this process and its descendants
  std::string cgroup;     // this folder of the cgroup v2 hierarchy, and those below it
  std::string host_root;  // what goes before that folder, for a daemon in a container
};

enum class Treatment {
  kIgnore,
  kPages,  // never any allocator probes
  kAuto,   // allocator probes too, while they fit the budget
};

// When the agent puts the sampler into a process.
enum class Attach {
  kNever,
  kRising,  // once it is flagged as growing, if it has no heap figures
  kAlways,
};

// It applies to a process that meets every condition given. Texts are fnmatch(3) patterns; an
// executable's without a slash is matched against the file's name alone, and a unit's may leave out
// ".service".
struct Rule {
  std::optional<std::string> executable;
  std::optional<std::string> unit;
  std::optional<std::string> cgroup;
  std::optional<std::string> container;
  std::optional<std::string> image;
  std::optional<std::string> pod;
  std::optional<std::string> pod_namespace;
  std::optional<uid_t> user;

  std::optional<Treatment> treatment;
  std::optional<double> budget;
  std::optional<uint64_t> sample_bytes;
  std::optional<Attach> attach;

  std::optional<std::string> linked_executable;  // the path to which `executable` is a link
};

struct Policy {
  Treatment treatment = Treatment::kAuto;
  Attach attach = Attach::kNever;
  double budget = 0.01;       // for each process's allocator probes, as a share of one core
  double host_budget = 0.10;  // for all of them together
  uint64_t sample_bytes = uint64_t{512} << 10;
  std::chrono::milliseconds probe_after = std::chrono::seconds(5);   // a process's age
  std::chrono::milliseconds retry_after = std::chrono::seconds(30);  // doubles with each overrun

  uint64_t memory_cap_bytes = uint64_t{256} << 20;  // of all that is known about processes
  uint64_t max_stacks = 20'000;                     // of one process

  // A process is flagged when it has risen by so much over this window, or over 60 of them.
  std::chrono::milliseconds growth_window = std::chrono::minutes(10);
  uint64_t growth_bytes = uint64_t{16} << 20;

  std::vector<Rule> rules;  // the first that applies decides
};

}  // namespace alloctrace::daemon
