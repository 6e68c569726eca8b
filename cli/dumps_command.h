#pragma once

#include <optional>
#include <string>

namespace alloctrace::cli {

struct DumpsArguments {
  std::optional<std::string> id;  // absent: list them
  std::optional<std::string> output;
  std::optional<std::string> socket;
  std::optional<std::string> state_dir;  // read this, and ask no daemon
  bool json = false;
};
int dumps_command(const DumpsArguments& arguments);

}  // namespace alloctrace::cli
