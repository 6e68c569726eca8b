// A TOML file as sections of keys, with errors that give the line and what may have been meant.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "base/result.h"

namespace alloctrace::daemon {

inline constexpr size_t kMaxConfigBytes = size_t{1} << 20;

struct ConfigProblem {
  uint32_t line = 0;
  std::string message;
};

// One [section], or one of several [[section]]s. Names are in lower case, with '_' for '-'.
struct ConfigSection {
  struct Entry {
    std::string key;
    uint32_t line = 0;
    std::vector<std::string> values;  // numbers and booleans as text, like all else
    bool is_list = false;
  };

  std::string name;  // empty for keys above the first heading
  uint32_t line = 0;
  std::vector<Entry> entries;

  std::vector<std::string> known_keys;  // those that were asked for
  std::vector<ConfigProblem> problems;

  // If `key` is there, sets `place` to what `parse`, a Result<T>(const std::string&), makes of it.
  template <class Place, class Parse>
  void read(std::string_view key, Place& place, Parse parse) {
    visit(key, false, [&](const std::string& text) {
      return parse(text).map([&](const auto& value) { place = value; });
    });
  }

  // A single value counts as a list of one.
  template <class Item, class Parse>
  void read_list(std::string_view key, std::vector<Item>& place, Parse parse) {
    visit(key, true, [&](const std::string& text) {
      return parse(text).map([&](const auto& value) { place.push_back(value); });
    });
  }

  // Whether every key has been read, and without a problem.
  bool is_valid() const;

  // For what is wrong with the section as a whole.
  void add_problem(std::string message) { problems.push_back({line, std::move(message)}); }

 private:
  void visit(std::string_view key, bool takes_list,
             const std::function<Status(const std::string&)>& take);
};

struct ConfigFile {
  std::vector<ConfigSection> sections;  // in the file's order
  std::vector<ConfigProblem> problems;
};

ConfigFile split_config(std::string_view text);

// The one of `candidates` that `word` may be a typo for; empty if there is none.
std::string nearest_word(std::string_view word, const std::vector<std::string>& candidates);

}  // namespace alloctrace::daemon
