// A program's manual page, written from its parser's own definitions so that the two cannot differ.
// It is a header because CLI11 is slow to compile: only the programs' main.cc include it.
#pragma once

#include <absl/strings/ascii.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>
#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace alloctrace {

// Unescaped, roff turns these characters into typographical ones, which a shell does not take.
inline std::string roff_text(const std::string& text) {
  return "\\&" + absl::StrReplaceAll(text, {{"\\", "\\e"},
                                            {"-", "\\-"},
                                            {"'", "\\(aq"},
                                            {"`", "\\(ga"},
                                            {"^", "\\(ha"},
                                            {"~", "\\(ti"},
                                            {"\n", "\n\\&"}});
}

inline std::string roff_synopsis(const CLI::App& command, const std::string& path) {
  std::string operands;
  for (const CLI::Option* option : command.get_options()) {
    if (!option->get_positional()) continue;
    const std::string name = option->get_name() + (option->get_expected_max() > 1 ? "..." : "");
    operands += option->get_required() ? " \\fI" + name + "\\fR" : " [\\fI" + name + "\\fR]";
  }
  if (!command.get_subcommands({}).empty()) operands += " \\fICOMMAND\\fR";
  return fmt::format("\\fB{}\\fR [\\fIOPTION\\fR...]{}\n", roff_text(path), operands);
}

inline std::string roff_option(const CLI::Option& option) {
  std::vector<std::string> names;
  for (const std::string& name : option.get_snames()) names.push_back("-" + name);
  for (const std::string& name : option.get_lnames()) names.push_back("--" + name);
  std::string tag = "\\fB" + roff_text(absl::StrJoin(names, ", ")) + "\\fR";
  if (option.get_positional()) {
    tag = "\\fI" + option.get_name() + "\\fR";
  } else if (option.get_items_expected_max() > 0) {
    tag += " \\fI" + roff_text(option.get_type_name()) + "\\fR";
  }
  if (option.get_required() && !option.get_positional()) tag += " (required)";
  return fmt::format(".TP\n{}\n{}\n", tag, roff_text(option.get_description()));
}

// With the footer, whose examples keep their lines.
inline std::string roff_options(const CLI::App& command) {
  std::string text;
  for (const CLI::Option* option : command.get_options()) {
    const bool is_repeated = option == command.get_help_ptr() && command.get_parent() != nullptr;
    if (!option->get_group().empty() && !is_repeated) text += roff_option(*option);
  }
  const std::string footer = command.get_footer();
  return footer.empty() ? text : text + ".PP\n.EX\n" + roff_text(footer) + "\n.EE\n";
}

inline std::string manual_page(const CLI::App& program, int section, std::string_view title) {
  const std::string& name = program.get_name();
  std::string page = fmt::format(
      ".TH {} {} \"\" \"alloctrace {}\"\n.nr HY 0\n.ad l\n.SH NAME\n{} \\- {}\n.SH SYNOPSIS\n{}"
      ".SH DESCRIPTION\n{}\n.SH OPTIONS\n{}",
      absl::AsciiStrToUpper(name), section, ALLOCTRACE_VERSION, name, title,
      roff_synopsis(program, name), roff_text(program.get_description()), roff_options(program));
  const std::vector<const CLI::App*> commands = program.get_subcommands({});
  if (!commands.empty()) page += ".SH COMMANDS\n";
  for (const CLI::App* command : commands) {
    page += fmt::format(".SS {}\n{}.PP\n{}.\n{}", command->get_name(),
                        roff_synopsis(*command, name + " " + command->get_name()),
                        roff_text(command->get_description()), roff_options(*command));
  }
  return page;
}

// For the build, which adds the sections of packaging/man/. Without a group, --help omits it.
inline void add_manual_flag(CLI::App& program, int section, std::string_view title) {
  const auto print = [&program, section, title] {
    fmt::print("{}", manual_page(program, section, title));
    throw CLI::Success();
  };
  program.add_flag_callback("--help-man", print)->group("");
}

}  // namespace alloctrace
