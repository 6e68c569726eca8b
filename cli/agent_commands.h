// The commands that show what the daemon's agent knows. Each returns the exit status.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <optional>
#include <string>

namespace alloctrace::cli {

struct PsArguments {
  std::optional<std::string> socket;
  bool json = false;
};
int ps_command(const PsArguments& arguments);

struct DumpArguments {
  std::optional<std::string> socket;
  std::optional<pid_t> pid;
  std::optional<std::string> output;
};
int dump_command(const DumpArguments& arguments);

struct TopArguments {
  std::optional<std::string> socket;
  std::chrono::nanoseconds interval = std::chrono::seconds(2);
};
int top_command(const TopArguments& arguments);

}  // namespace alloctrace::cli
