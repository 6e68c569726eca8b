// Reads rankings back out of each format, and compares them.
#pragma once

#include <fmt/format.h>
#include <gmock/gmock.h>

#include <map>
#include <nlohmann/json.hpp>

#include "base/units.h"
#include "proto/pprof.pb.h"
#include "tests/report/recording_builder.h"

namespace alloctrace::testing {

using nlohmann::json;
using proto::pprof::Profile;
using report::Options;
using report::Unit;
using report::View;
using ::testing::HasSubstr;

inline constexpr std::array kViewNames{"live",      "peak",   "allocated", "temporary",
                                       "spacetime", "mapped", "failed"};

inline const std::string& text_at(const Profile& profile, int64_t index) {
  return profile.string_table(static_cast<int>(index));
}

// Folded stack and value, in order. Spacetime is in nanoseconds.
using Value = __uint128_t;
using Ranking = std::vector<std::pair<std::string, Value>>;
using SumsByStack = std::map<std::string, Value>;

std::string printed(const auto& rows) {
  std::string text;
  for (const auto& [stack, value] : rows) text += fmt::format("{} {}\n", stack, value);
  return text;
}

Value sum_of(const auto& rows) {
  Value sum = 0;
  for (const auto& row : rows) sum += row.second;
  return sum;
}

inline Value parse_value(std::string_view text, bool seconds) {
  Value value = 0;
  Value scale = seconds ? 1'000'000'000 : 1;
  bool fraction = false;
  for (const char digit : text) {
    if (digit == '.') {
      fraction = true;
      continue;
    }
    if (digit < '0' || digit > '9') break;
    value = value * 10 + (digit - '0');
    if (fraction) scale /= 10;
  }
  return value * scale;
}

inline std::string folded_name(std::string name) {
  std::ranges::replace(name, ';', ':');
  return name;
}

inline Ranking read_folded(const std::string& text, bool seconds) {
  Ranking ranking;
  for (const std::string& line : split(text)) {
    const size_t space = line.rfind(' ');
    ranking.emplace_back(line.substr(0, space), parse_value(line.substr(space + 1), seconds));
  }
  return ranking;
}

// The library would round long numbers, so values are read from the text.
inline Ranking read_json(const std::string& text, bool seconds) {
  const json report = json::parse(text);
  Ranking ranking;
  size_t at = 0;
  for (const json& row : report["stacks"]) {
    std::vector<std::string> names;
    for (const json& frame : row["frames"]) names.push_back(folded_name(frame["name"]));
    if (row["truncated"]) names.emplace_back("[truncated]");
    at = text.find("\"value\":", at) + 8;
    ranking.emplace_back(fmt::format("{}", fmt::join(names.rbegin(), names.rend(), ";")),
                         parse_value(std::string_view(text).substr(at), seconds));
  }
  EXPECT_TRUE(parse_value(text.substr(text.find("\"total\":") + 8), seconds) == sum_of(ranking));
  return ranking;
}

inline int default_column(const Profile& profile) {
  int column = 0;
  while (profile.sample_type(column).type() != profile.default_sample_type()) ++column;
  return column;
}

// Nanoseconds in a value of 1, for spacetime.
inline Value pprof_step(const Profile& profile) {
  const std::string& unit = text_at(profile, profile.sample_type(default_column(profile)).unit());
  Value step = 1;
  for (const std::string prefix : {"_nano", "_micro", "_milli", "_", "_kilo", "_mega"}) {
    if (unit.ends_with(prefix + "seconds")) return step;
    step *= 1000;
  }
  return 1;
}

inline SumsByStack read_pprof(const Profile& profile) {
  SumsByStack sums;
  for (const auto& sample : profile.sample()) {
    std::vector<std::string> names;
    for (const uint64_t id : sample.location_id()) {
      for (const auto& line : profile.location(static_cast<int>(id - 1)).line()) {
        const auto& function = profile.function(static_cast<int>(line.function_id() - 1));
        names.push_back(folded_name(text_at(profile, function.name())));
      }
    }
    if (const int64_t value = sample.value(default_column(profile)); value != 0) {
      sums[fmt::format("{}", fmt::join(names.rbegin(), names.rend(), ";"))] +=
          value * pprof_step(profile);
    }
  }
  return sums;
}

inline void expect_text_agrees(const std::string& text, const Ranking& ranking,
                               const Options& options) {
  const auto figure = [&](Value value) {
    const auto narrow = static_cast<uint64_t>(value);
    return options.unit == Unit::kBytes ? format_bytes(narrow) : format_count(narrow);
  };
  const bool seconds = options.view == View::kSpacetime;
  std::vector<std::string> stacks;
  for (const std::string& line : split(text.substr(text.find("\n#1 ") + 1))) {
    if (line.empty()) break;
    if (line.starts_with('#')) {
      const Value value = ranking.at(stacks.size()).second;
      const size_t at = line.find_first_not_of(' ', line.find(' '));
      const double share = line[at] == '<' ? 0 : std::stod(line.substr(at));
      EXPECT_NEAR(share, 100 * static_cast<double>(value) / static_cast<double>(sum_of(ranking)),
                  0.1);
      if (!seconds) {
        EXPECT_THAT(line, HasSubstr("%  " + figure(value) + " "));
      }
      stacks.emplace_back();
    } else if (line.starts_with("        [truncated]")) {
      stacks.back().insert(0, stacks.back().empty() ? "[truncated]" : "[truncated];");
    } else if (line[5] != ' ') {
      const std::string name = folded_name(line.substr(8, line.find("  ", 8) - 8));
      stacks.back().insert(0, name + (stacks.back().empty() ? "" : ";"));
    }
  }
  ASSERT_EQ(stacks.size(), ranking.size());
  for (size_t rank = 0; rank < stacks.size(); ++rank) EXPECT_EQ(stacks[rank], ranking[rank].first);
  if (seconds) return;
  const char* name = kViewNames.at(static_cast<size_t>(options.view.value_or(View::kLive)));
  const std::string total =
      text.substr(text.find(fmt::format("{:<10}", name), text.find("Totals")));
  EXPECT_THAT(total.substr(0, total.find('\n')), HasSubstr(figure(sum_of(ranking))));
}

inline void expect_sums_agree(const SumsByStack& sums, const Ranking& ranking, bool seconds) {
  const SumsByStack reported(ranking.begin(), ranking.end());
  ASSERT_EQ(ranking.size(), sums.size());
  for (size_t rank = 1; rank < ranking.size(); ++rank) {
    EXPECT_TRUE(sums.at(ranking[rank - 1].first) >= sums.at(ranking[rank].first)) << rank;
  }
  if (!seconds) {
    EXPECT_EQ(printed(reported), printed(sums));
    return;
  }
  for (const auto& [stack, exact] : sums) EXPECT_TRUE(reported.at(stack) >= exact) << stack;
  EXPECT_TRUE(sum_of(ranking) - sum_of(sums) <= sum_of(sums) / 1000);
}

}  // namespace alloctrace::testing
