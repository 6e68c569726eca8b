#include "daemon/config/config_file.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <numeric>

#include "base/text.h"

#define TOML_EXCEPTIONS 0
#define TOML_ENABLE_FORMATTERS 0
// The parser recurses for each level. With kMaxLineBytes, this bounds dotted keys too.
#define TOML_MAX_NESTED_VALUES 4
// Some of its assertions fail on wrong input that it goes on to refuse.
#define TOML_ASSERT(condition) static_assert(true)
#include <toml++/toml.h>

namespace alloctrace::daemon {
namespace {

constexpr size_t kMaxLineBytes = 4096;

std::string plain_name(std::string_view name) {
  std::string plain = absl::AsciiStrToLower(printable(name));
  std::ranges::replace(plain, '-', '_');
  return plain;
}

std::optional<std::string> scalar_text(const toml::node& node) {
  if (const auto* text = node.as_string()) return text->get();
  if (const auto* whole = node.as_integer()) return std::to_string(whole->get());
  if (const auto* real = node.as_floating_point()) return fmt::format("{}", real->get());
  if (const auto* truth = node.as_boolean()) return truth->get() ? "true" : "false";
  return {};
}

void add_entry(ConfigSection& section, const toml::key& key, const toml::node& node) {
  ConfigSection::Entry entry{plain_name(key.str()), key.source().begin.line, {}, node.is_array()};
  bool plain = true;
  const auto add = [&](const toml::node& item) {
    const auto text = scalar_text(item);
    plain = plain && text;
    if (text) entry.values.push_back(*text);
  };
  if (const auto* list = node.as_array()) {
    std::for_each(list->begin(), list->end(), add);
  } else {
    add(node);
  }
  const auto duplicate = std::ranges::find(section.entries, entry.key, &ConfigSection::Entry::key);
  if (duplicate != section.entries.end()) {
    section.problems.push_back({std::max(entry.line, duplicate->line),
                                fmt::format("{} is set on line {} already", entry.key,
                                            std::min(entry.line, duplicate->line))});
  } else if (!plain) {
    section.problems.push_back(
        {entry.line, fmt::format("{}: give a string, a number, true or false; sections do not nest",
                                 entry.key)});
  } else {
    section.entries.push_back(std::move(entry));
  }
}

// No section has a tenth as many, and each wrong one costs a search for a suggestion.
constexpr size_t kMaxSectionKeys = 200;

ConfigSection section_of(const toml::key& name, const toml::table& table) {
  ConfigSection section{plain_name(name.str()), table.source().begin.line};
  if (table.size() > kMaxSectionKeys) {
    section.add_problem(fmt::format("a section is limited to {} keys", kMaxSectionKeys));
    return section;
  }
  for (const auto& [key, node] : table) add_entry(section, key, node);
  return section;
}

// The usual mistake is a value like 64M or 1% without its quotes.
std::string hint_for(absl::string_view line) {
  const size_t equals = line.find('=');
  if (equals == absl::string_view::npos) return "";
  const absl::string_view rest = line.substr(equals + 1);
  const std::string value(absl::StripAsciiWhitespace(rest.substr(0, rest.find('#'))));
  if (value.empty() || value.find_first_of("\"'[{") != std::string::npos) return "";
  if (toml::parse("key = " + value)) return "";
  return fmt::format("; put the value in quotes: \"{}\"", printable(value));
}

size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j < row.size(); ++j) {
      const size_t replaced = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = row[j];
      row[j] = std::min({replaced, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row.back();
}

}  // namespace

void ConfigSection::visit(std::string_view key, bool takes_list,
                          const std::function<Status(const std::string&)>& take) {
  known_keys.emplace_back(key);
  const auto entry = std::ranges::find(entries, key, &Entry::key);
  if (entry == entries.end()) return;
  const auto refuse = [&](const std::string& why) {
    problems.push_back({entry->line, fmt::format("{}: {}", key, why)});
  };
  if (entry->is_list && !takes_list) return refuse("give one value, not a list");
  for (const std::string& text : entry->values) {
    if (const Status taken = take(text); !taken) return refuse(taken.error().message);
  }
}

bool ConfigSection::is_valid() const {
  return problems.empty() && std::ranges::all_of(entries, [this](const Entry& entry) {
           return std::ranges::count(known_keys, entry.key) > 0;
         });
}

ConfigFile split_config(std::string_view text) {
  const auto refused = [](size_t line, std::string why) {
    return ConfigFile{.problems = {{static_cast<uint32_t>(line), std::move(why)}}};
  };
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff")) {
    return refused(1, "the file is in UTF-16; save it as UTF-8");
  }
  const std::vector<absl::string_view> lines =
      absl::StrSplit(absl::string_view(text.data(), text.size()), '\n');
  for (size_t i = 0; i < lines.size(); ++i) {
    if (lines[i].size() <= kMaxLineBytes) continue;
    return refused(i + 1, fmt::format("a line is limited to {} bytes", kMaxLineBytes));
  }
  const toml::parse_result parsed = toml::parse(text);
  if (!parsed) {
    const size_t line = std::clamp<size_t>(parsed.error().source().begin.line, 1, lines.size());
    return refused(line,
                   fmt::format("this is not TOML ({}){}", printable(parsed.error().description()),
                               hint_for(lines[line - 1])));
  }
  if (parsed.table().size() > kMaxSectionKeys) {
    return refused(1, fmt::format("a file is limited to {} kinds of section", kMaxSectionKeys));
  }

  ConfigFile file{.sections = {ConfigSection()}};
  for (const auto& [key, node] : parsed.table()) {
    if (const auto* table = node.as_table()) {
      file.sections.push_back(section_of(key, *table));
    } else if (node.is_array_of_tables()) {
      for (const toml::node& item : *node.as_array()) {
        file.sections.push_back(section_of(key, *item.as_table()));
      }
    } else {
      add_entry(file.sections.front(), key, node);
    }
  }
  std::ranges::stable_sort(file.sections, {}, &ConfigSection::line);
  return file;
}

std::string nearest_word(std::string_view word, const std::vector<std::string>& candidates) {
  std::string nearest;
  size_t least = SIZE_MAX;
  for (const std::string& candidate : candidates) {
    const size_t distance = edit_distance(word, candidate);
    const bool related = distance <= std::max<size_t>(2, word.size() / 3) ||
                         (word.size() >= 3 && candidate.find(word) != std::string::npos) ||
                         word.find(candidate) != std::string::npos;
    if (related && distance < least) {
      nearest = candidate;
      least = distance;
    }
  }
  return nearest;
}

}  // namespace alloctrace::daemon
