// Shell completion scripts, written from a description of the commands.
#pragma once

#include <string>
#include <vector>

namespace alloctrace::cli {

struct ValueSyntax {
  enum class Kind { kNone, kText, kChoice, kFile, kFolder, kPid, kCommand };

  Kind kind = Kind::kNone;
  std::vector<std::string> choices;
};

struct FlagSyntax {
  std::vector<std::string> spellings;  // with their dashes
  std::string help;
  ValueSyntax value;
};

struct CommandSyntax {
  std::string name;
  std::string summary;
  std::vector<FlagSyntax> flags;
  ValueSyntax operands;
  std::vector<CommandSyntax> commands;
};

std::string bash_completion(const CommandSyntax& program);
std::string zsh_completion(const CommandSyntax& program);

}  // namespace alloctrace::cli
