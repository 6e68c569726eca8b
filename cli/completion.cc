#include "cli/completion.h"

#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>
#include <fmt/core.h>

namespace alloctrace::cli {
namespace {

using ValueKind = ValueSyntax::Kind;

// It needs nothing from the bash-completion package.
constexpr const char* kBashDriver = R"sh(
_alloctrace() {
  local cur=${COMP_WORDS[COMP_CWORD]} path=alloctrace value='' ended='' word i kind flags
  COMPREPLY=()
  for ((i = 1; i < COMP_CWORD; i++)); do
    word=${COMP_WORDS[i]}
    if [[ -n $value ]]; then
      [[ $word == = ]] || value=''
    elif [[ -z $ended && $word == -- ]]; then
      ended=yes
    elif [[ -z $ended && $word == -* ]]; then
      _alloctrace_syntax "$path $word" && value=$kind
    elif [[ -z $ended ]] && _alloctrace_syntax "$path $word"; then
      path+=" $word"
    elif _alloctrace_syntax "$path" && [[ $kind == command ]]; then
      value=file
      break
    fi
  done
  if [[ -n $value ]]; then
    kind=$value
    [[ $cur == = ]] && cur=''
  else
    _alloctrace_syntax "$path"
    [[ -z $ended && ($cur == -* || $kind == none) ]] && kind="words $flags"
  fi
  case $kind in
    words*) mapfile -t COMPREPLY < <(compgen -W "${kind#words}" -- "$cur") ;;
    pid) mapfile -t COMPREPLY < <(cd /proc && compgen -d -X '*[!0-9]*' -- "$cur") ;;
    command) mapfile -t COMPREPLY < <(compgen -c -- "$cur") ;;
    folder) compopt -o dirnames ;;
    file) compopt -o default ;;
  esac
}
complete -F _alloctrace alloctrace
)sh";

std::string bash_kind(const ValueSyntax& value) {
  switch (value.kind) {
    case ValueKind::kText: return "text";
    case ValueKind::kChoice: return "words " + absl::StrJoin(value.choices, " ");
    case ValueKind::kFile: return "file";
    case ValueKind::kFolder: return "folder";
    case ValueKind::kPid: return "pid";
    case ValueKind::kCommand: return "command";
    case ValueKind::kNone: break;
  }
  return "none";
}

// A case for the command, and one for each of its flags that takes a value.
std::string bash_cases(const CommandSyntax& command, const std::string& path) {
  std::string cases;
  std::vector<std::string> flags;
  for (const FlagSyntax& flag : command.flags) {
    for (const std::string& spelling : flag.spellings) {
      flags.push_back(spelling);
      if (flag.value.kind == ValueKind::kNone) continue;
      cases += fmt::format("    '{} {}') kind='{}' ;;\n", path, spelling, bash_kind(flag.value));
    }
  }
  ValueSyntax operands = command.operands;
  for (const CommandSyntax& below : command.commands) {
    operands.kind = ValueKind::kChoice;
    operands.choices.push_back(below.name);
    cases += bash_cases(below, path + " " + below.name);
  }
  return fmt::format("    '{}') kind='{}' flags='{}' ;;\n{}", path, bash_kind(operands),
                     absl::StrJoin(flags, " "), cases);
}

std::string single_quoted(const std::string& text) {
  return "'" + absl::StrReplaceAll(text, {{"'", R"('\'')"}}) + "'";
}

std::string zsh_action(const ValueSyntax& value) {
  switch (value.kind) {
    case ValueKind::kText: return ":value: ";
    case ValueKind::kChoice: return fmt::format(":value:({})", absl::StrJoin(value.choices, " "));
    case ValueKind::kFile: return ":file:_files";
    case ValueKind::kFolder: return ":folder:_files -/";
    case ValueKind::kPid: return ":process:_pids";
    case ValueKind::kCommand: return "::command:_normal";
    case ValueKind::kNone: break;
  }
  return "";
}

std::string zsh_functions(const CommandSyntax& command, const std::string& function) {
  std::string arguments;
  const auto add = [&](const std::string& spec) { arguments += " \\\n    " + single_quoted(spec); };
  for (const FlagSyntax& flag : command.flags) {
    const std::string help =
        absl::StrReplaceAll(flag.help, {{"\\", "\\\\"}, {"[", "\\["}, {"]", "\\]"}, {"\n", " "}});
    for (const std::string& spelling : flag.spellings) {
      const bool takes_equals = flag.value.kind != ValueKind::kNone && spelling.starts_with("--");
      add(fmt::format("*{}{}[{}]{}", spelling, takes_equals ? "=" : "", help,
                      zsh_action(flag.value)));
    }
  }
  if (command.commands.empty()) {
    if (command.operands.kind != ValueKind::kNone) add("*" + zsh_action(command.operands));
    return fmt::format("{}() {{\n  _arguments -S{}\n}}\n", function, arguments);
  }

  add("1:command:->command");
  add("*::argument:->argument");
  std::string functions;
  std::string names;
  for (const CommandSyntax& below : command.commands) {
    functions += zsh_functions(below, function + "_" + below.name);
    names += "\n    " + single_quoted(below.name + ":" + below.summary);
  }
  return functions + fmt::format(R"sh({0}() {{
  local curcontext=$curcontext state state_descr line
  local -A opt_args
  local -a names=({1}
  )
  _arguments -C{2} && return
  case $state in
    command) _describe command names ;;
    argument) (( $+functions[{0}_$line[1]] )) && {0}_$line[1] ;;
  esac
}}
)sh",
                                 function, names, arguments);
}

}  // namespace

std::string bash_completion(const CommandSyntax& program) {
  return "# bash completion for alloctrace, from `alloctrace completion bash`.\n"
         "_alloctrace_syntax() {\n  case $1 in\n" +
         bash_cases(program, program.name) + "    *) return 1 ;;\n  esac\n}\n" + kBashDriver;
}

std::string zsh_completion(const CommandSyntax& program) {
  return "#compdef alloctrace\n# From `alloctrace completion zsh`. Source it, or put it on $fpath "
         "as _alloctrace.\n" +
         zsh_functions(program, "_alloctrace") +
         "if [[ $funcstack[1] == _alloctrace ]]; then\n  _alloctrace \"$@\"\nelse\n"
         "  compdef _alloctrace alloctrace\nfi\n";
}

}  // namespace alloctrace::cli
