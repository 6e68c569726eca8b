// `alloctrace completion`. The scripts come from the parser's own definitions, and what a value
// completes to from the type name that --help shows for it.
#pragma once

#include <cctype>

#include "cli/completion.h"
#include "cli/flags/flag_types.h"
#include "cli/terminal.h"

namespace alloctrace::cli {

// The words of `help` that `parse` takes.
template <class Parse>
ValueSyntax choices_in(const std::string& help, Parse parse) {
  std::string words = help;
  std::ranges::replace_if(
      words, [](unsigned char c) { return std::isalpha(c) == 0; }, ' ');
  ValueSyntax value{ValueSyntax::Kind::kChoice};
  for (const std::string& word : CLI::detail::split(words, ' ')) {
    if (parse(word) && std::ranges::count(value.choices, word) == 0) value.choices.push_back(word);
  }
  return value;
}

inline ValueSyntax value_syntax(const CLI::Option& option) {
  using Kind = ValueSyntax::Kind;
  if (option.get_items_expected_max() == 0) return {};
  std::string type = option.get_type_name();
  if (type.empty()) type = option.get_name();  // an operand
  if (type == "VIEW") return choices_in(option.get_description(), report::parse_view);
  if (type == "FORMAT") return choices_in(option.get_description(), report::parse_format);
  if (type == "WHAT") return choices_in(option.get_description(), report::parse_grouping);
  if (type.find('|') != std::string::npos) return {Kind::kChoice, CLI::detail::split(type, '|')};
  if (type == "FILE" || type == "OUT" || type == "PATH") return {Kind::kFile};
  if (type == "DIR") return {Kind::kFolder};
  if (type == "PID") return {Kind::kPid};
  return {type == "COMMAND" ? Kind::kCommand : Kind::kText};
}

inline CommandSyntax command_syntax(const CLI::App& app) {
  CommandSyntax command{app.get_name(), app.get_description()};
  for (const CLI::Option* option : app.get_options()) {
    if (option->get_group().empty()) continue;  // hidden
    if (option->get_positional()) {
      command.operands = value_syntax(*option);
      continue;
    }
    FlagSyntax flag{{}, option->get_description(), value_syntax(*option)};
    for (const std::string& name : option->get_lnames()) flag.spellings.push_back("--" + name);
    for (const std::string& name : option->get_snames()) flag.spellings.push_back("-" + name);
    command.flags.push_back(std::move(flag));
  }
  for (const CLI::App* below : app.get_subcommands([](const CLI::App*) { return true; })) {
    command.commands.push_back(command_syntax(*below));
  }
  return command;
}

inline void add_completion(CLI::App& app, int& status) {
  auto [command, shell] = add_command<std::string>(
      app, status, "completion", "Print the tab completion script for a shell",
      "  source <(alloctrace completion bash)\n"
      "  alloctrace completion zsh > \"${fpath[1]}/_alloctrace\"",
      [&app](const std::string& given) {
        return print((given == "bash" ? bash_completion : zsh_completion)(command_syntax(app)));
      });
  command.add_option("SHELL", shell, "bash or zsh")
      ->required()
      ->transform(CLI::IsMember({"bash", "zsh"}, CLI::ignore_case).description(""))
      ->type_name("bash|zsh");
}

}  // namespace alloctrace::cli
