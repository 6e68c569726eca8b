#include "analysis/leaks/suppression_file.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <optional>

#include "base/files.h"
#include "base/text.h"
#include "symbolizer/names/demangle.h"
#include "symbolizer/names/name_text.h"

namespace alloctrace::leaks {
namespace {

constexpr size_t kMaxLineBytes = 65536;
constexpr size_t kQuotedBytes = 60;

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view kBlanks = " \t\r\f\v";
  text.remove_prefix(std::min(text.find_first_not_of(kBlanks), text.size()));
  return text.substr(0, text.find_last_not_of(kBlanks) + 1);
}

std::string lowered(std::string_view text) {
  std::string lower(trimmed(text));
  for (char& c : lower) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return lower;
}

std::vector<std::string> comma_separated(std::string_view text) {
  std::vector<std::string> words;
  for (size_t start = 0; start <= text.size();) {
    const size_t end = std::min(text.find(',', start), text.size());
    words.push_back(lowered(text.substr(start, end - start)));
    start = end + 1;
  }
  return words;
}

// "key: value", with the key in lower case. The key is empty if there is no colon.
std::pair<std::string, std::string_view> key_and_value(std::string_view line) {
  const size_t colon = line.find(':');
  if (colon == std::string_view::npos) return {"", line};
  return {lowered(line.substr(0, colon)), trimmed(line.substr(colon + 1))};
}

// A recording has only demangled names, and a name with wildcards cannot be demangled. So its
// identifiers are picked out, and whatever else it says becomes a wildcard.
std::optional<std::string> glob_from_mangled(std::string_view mangled) {
  mangled.remove_prefix(std::min(mangled.find_first_not_of("_ZNKL"), mangled.size()));
  std::string glob;
  bool after_name = false;
  bool has_name = false;
  while (!mangled.empty()) {
    size_t length = 0;
    const size_t digits =
        std::from_chars(mangled.begin(), mangled.end(), length).ptr - mangled.begin();
    if (glob.empty() && mangled.starts_with("St")) {
      glob = "std";
      after_name = true;
      mangled.remove_prefix(2);
    } else if (length != 0) {
      std::string_view name = mangled.substr(digits, length);
      name = name.substr(0, name.find('*'));
      glob += (after_name ? "::" : "") + std::string(name);
      after_name = has_name = true;
      mangled.remove_prefix(digits + name.size());
    } else {
      // C1 and D2 are a constructor and a destructor; E ends the name.
      const bool is_special = after_name && (mangled[0] == 'C' || mangled[0] == 'D');
      if (is_special) {
        const std::string type = glob.substr(glob.find_last_of(":*") + 1);
        glob += (mangled[0] == 'C' ? "::" : "::~") + type + "(";
      } else if (after_name && mangled[0] == 'E' && glob.find('*') == std::string::npos) {
        glob += '(';
      }
      if (!glob.ends_with('*')) glob += '*';
      after_name = false;
      mangled.remove_prefix(std::min<size_t>(is_special ? 2 : 1, mangled.size()));
    }
  }
  if (!has_name) return std::nullopt;
  return glob.ends_with('*') ? glob : glob + '*';
}

std::string_view without_version(std::string_view symbol) {
  return symbol.substr(0, symbol.find('@', 1));
}

std::vector<std::string> function_globs(std::string_view pattern) {
  if (pattern == "(below main)") return {"__libc_start_call_main", "__libc_start_main*"};
  if (pattern == "clone") return {"clone", "clone3"};  // valgrind makes glibc fall back to clone
  // operator new[] jumps to operator new and leaves no frame, so the forms cannot be told apart.
  for (const std::string_view form : {"_Znw", "_Zna", "_Zn*", "_Zn?", "operator new"}) {
    if (pattern.starts_with(form)) return {"operator new*"};
  }
  for (const std::string_view form : {"_Zdl", "_Zda", "_Zd*", "_Zd?", "operator delete"}) {
    if (pattern.starts_with(form)) return {"operator delete*", "free"};
  }
  pattern = without_version(pattern);
  std::vector<std::string> globs{printable(pattern)};
  if (pattern.starts_with("_Z") && pattern.find_first_of("*?") != std::string_view::npos) {
    if (const auto glob = glob_from_mangled(pattern)) {
      globs.push_back(*glob);
      globs.push_back("* " + *glob);  // a template's name begins with its return type
    }
  }
  return globs;
}

FramePattern function_pattern(std::string_view text) {
  namespace names = symbolizer::names;
  // A very long name is cut as the recording's are.
  return {.kind = FramePattern::Kind::kFunction,
          .globs = function_globs(text),
          .demangled = names::name_text(names::demangle(without_version(text)))};
}

FramePattern source_pattern(std::string_view text) {
  FramePattern pattern{FramePattern::Kind::kSource};
  const size_t colon = text.rfind(':');
  if (colon != std::string_view::npos &&
      std::from_chars(text.begin() + colon + 1, text.end(), pattern.line).ptr == text.end()) {
    text = text.substr(0, colon);
  }
  pattern.globs = {printable(text)};
  return pattern;
}

// LeakSanitizer looks for its pattern anywhere in a name, unless ^ or $ anchors it.
std::string glob_from_sanitizer(std::string_view pattern) {
  const bool at_start = pattern.starts_with('^');
  if (at_start) pattern.remove_prefix(1);
  const bool at_end = pattern.ends_with('$');
  if (at_end) pattern.remove_suffix(1);
  return (at_start ? "" : "*") + printable(pattern) + (at_end ? "" : "*");
}

class SuppressionParser {
 public:
  SuppressionParser(std::string_view text, std::string_view name) : rest_(text), name_(name) {}

  Status parse(Suppressions& suppressions) {
    while (advance()) {
      const auto [key, value] = key_and_value(line_);
      if (line_ == "{") {
        if (Status parsed = parse_rule(suppressions); !parsed) return parsed;
      } else if (key == "leak" && !value.empty() && line_.size() <= kMaxLineBytes) {
        suppressions.name_globs.push_back(glob_from_sanitizer(value));
      } else {
        return expected("'{' or 'leak:PATTERN'");
      }
    }
    return {};
  }

 private:
  // To the next line that is neither blank nor a comment.
  bool advance() {
    while (!rest_.empty()) {
      const size_t end = std::min(rest_.find_first_of("\r\n"), rest_.size());
      line_ = trimmed(rest_.substr(0, end));
      rest_.remove_prefix(end);
      rest_.remove_prefix(rest_.starts_with("\r\n") ? 2 : std::min<size_t>(1, rest_.size()));
      ++number_;
      if (!line_.empty() && line_[0] != '#') return true;
    }
    line_ = {};
    return false;
  }

  Failure expected(std::string_view what) const {
    if (line_.size() > kMaxLineBytes) {
      return fail(ErrorKind::kLimit, "{}:{}: the line is longer than the limit of {} bytes", name_,
                  number_, kMaxLineBytes);
    }
    return fail(ErrorKind::kInvalid, "{}:{}: expected {}, but found {}", name_, number_, what,
                line_.empty() ? "the end of the file"
                              : "'" + printable(line_.substr(0, kQuotedBytes)) + "'");
  }

  Result<ClassSet> parse_classes(std::string_view list) const {
    static constexpr std::array<std::pair<std::string_view, ClassSet>, 6> kNames{
        {{"definite", only(LeakClass::kDefinite)},
         {"indirect", only(LeakClass::kIndirect)},
         {"possible", only(LeakClass::kPossible)},
         {"reachable", only(LeakClass::kReachable)},
         {"all", kAllClasses},
         {"none", 0}}};
    ClassSet classes = 0;
    for (const std::string& word : comma_separated(list)) {
      const auto* known = std::ranges::find_if(kNames, [&](auto& n) { return n.first == word; });
      if (known == kNames.end()) {
        return expected("a list of definite, indirect, possible and reachable, or all or none");
      }
      classes |= known->second;
    }
    return classes;
  }

  std::optional<FramePattern> parse_frame() const {
    if (line_ == "...") return FramePattern();
    const auto [key, value] = key_and_value(line_);
    if (value.empty() || line_.size() > kMaxLineBytes) return std::nullopt;
    if (key == "fun") return function_pattern(value);
    if (key == "obj") return FramePattern{FramePattern::Kind::kObject, {printable(value)}};
    if (key == "src") return source_pattern(value);
    return std::nullopt;
  }

  Status parse_rule(Suppressions& suppressions) {
    if (!advance() || line_ == "}") return expected("the suppression's name");
    advance();
    const auto [tools, kind] = key_and_value(line_);
    if (tools.empty() || tools == "fun" || tools == "obj" || tools == "match-leak-kinds") {
      return expected("a tool and a kind, such as 'Memcheck:Leak', after the suppression's name");
    }
    if (std::ranges::count(comma_separated(tools), "memcheck") == 0) {
      while (advance() && line_ != "}" && line_ != "{") {
      }
      return line_ == "}" ? Status() : expected("'}'");
    }

    advance();
    if (lowered(kind) != "leak") {
      ErrorRule& rule = suppressions.error_rules.emplace_back(ErrorRule{lowered(kind)});
      if (line_ != "}" && !parse_frame()) {
        rule.parameter = printable(line_);
        advance();
      }
      return parse_frames(rule.frames);
    }
    StackRule& rule = suppressions.stack_rules.emplace_back();
    if (const auto [key, value] = key_and_value(line_); key == "match-leak-kinds") {
      const auto classes = parse_classes(value);
      if (!classes) return fail(classes.error());
      rule.classes = *classes;
      advance();
    }
    return parse_frames(rule.frames);
  }

  Status parse_frames(std::vector<FramePattern>& frames) {
    for (; line_ != "}" || frames.empty(); advance()) {
      auto frame = parse_frame();
      if (!frame) {
        return expected(frames.empty() ? "'fun:', 'obj:', 'src:' or '...'"
                                       : "'fun:', 'obj:', 'src:', '...' or '}'");
      }
      frames.push_back(std::move(*frame));
    }
    frames.emplace_back();
    return {};
  }

  std::string_view rest_;
  std::string_view name_;
  std::string_view line_;
  size_t number_ = 0;
};

}  // namespace

Status parse_suppressions(std::string_view text, std::string_view name,
                          Suppressions& suppressions) {
  if (text.starts_with("\xef\xbb\xbf")) text.remove_prefix(3);
  if (text.find('\0') != std::string_view::npos) {
    return fail(ErrorKind::kInvalid, "{} is not UTF-8 text; if it is UTF-16, save it as UTF-8",
                name);
  }
  return SuppressionParser(text, name).parse(suppressions);
}

Result<Suppressions> read_suppressions(const std::vector<std::string>& paths) {
  Suppressions suppressions;
  for (const std::string& path : paths) {
    const auto text = read_file(path, kMaxSuppressionFileBytes);
    if (!text) return fail(text.error());
    const Status parsed = parse_suppressions(*text, printable(path), suppressions);
    if (!parsed) return fail(parsed.error());
  }
  return suppressions;
}

}  // namespace alloctrace::leaks
