#pragma once

#include <gmock/gmock.h>

#include <nlohmann/json.hpp>
#include <sstream>

#include "report/report.h"
#include "tests/e2e/tracing/traced.h"

namespace alloctrace::testing {

using ::testing::Contains;
using ::testing::HasSubstr;
using ::testing::Not;

inline const std::string kPreload = "LD_PRELOAD=" SAMPLER_LIBRARY;

// A block of more than 40 bytes is then sure to be sampled, and stands for itself alone.
inline const Words kEveryBlock{"--sampler", "--sample-bytes", "1"};

inline std::string rendered(const Traced& traced, report::Options options = {}) {
  options.columns = 10'000;
  return report::render(traced.recording, options).value();
}

inline nlohmann::json json_report(const Traced& traced, std::optional<report::View> view = {}) {
  return nlohmann::json::parse(rendered(traced, {.view = view, .format = report::Format::kJson}));
}

inline Words warning_kinds(const Traced& traced, std::optional<report::View> view = {}) {
  const nlohmann::json report = json_report(traced, view);
  Words kinds;
  for (const nlohmann::json& warning : report.at("warnings")) kinds.push_back(warning.at("kind"));
  return kinds;
}

// What the report says of every allocator that is not covered.
inline Words allocator_problems(const Traced& traced) {
  const nlohmann::json report = json_report(traced);
  Words problems;
  for (const nlohmann::json& process : report.at("processes")) {
    for (const nlohmann::json& allocator : process.at("allocators")) {
      if (allocator.at("covered") == false) problems.push_back(allocator.at("problem"));
    }
  }
  return problems;
}

inline Words lines_with(const std::string& text, std::string_view word) {
  std::istringstream lines(text);
  Words found;
  for (std::string line; std::getline(lines, line);) {
    if (line.find(word) != std::string::npos) found.push_back(line);
  }
  return found;
}

inline void expect_from_sampler(const Traced& traced) {
  expect_ledger(traced);
  const proto::Process& process = *traced.recording.processes().rbegin();
  EXPECT_TRUE(process.has_sampler());
  ASSERT_EQ(process.allocators_size(), 1) << process.DebugString();
  EXPECT_EQ(process.allocators(0).name(), "sampler");
}

}  // namespace alloctrace::testing
