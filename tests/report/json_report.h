// Checks a report's figures through its JSON.
#pragma once

#include <nlohmann/json.hpp>

#include "tests/report/recording_builder.h"

namespace alloctrace::testing {

inline nlohmann::json json_of(const RecordingBuilder& b, const report::Options& options = {}) {
  return nlohmann::json::parse(b.render(report::Format::kJson, options));
}

// `expected` is an object whose keys are JSON pointers into the report.
inline void expect_json(const RecordingBuilder& b, const report::Options& options,
                        const char* expected) {
  const nlohmann::json report = json_of(b, options);
  const nlohmann::json wanted = nlohmann::json::parse(expected);
  for (const auto& [pointer, value] : wanted.items()) {
    EXPECT_EQ(report.at(nlohmann::json::json_pointer(pointer)), value) << pointer;
  }
}

// `field` is "kind" or "message".
inline std::vector<std::string> warnings_of(const RecordingBuilder& b, const char* field,
                                            const report::Options& options = {}) {
  const nlohmann::json report = json_of(b, options);
  std::vector<std::string> values;
  for (const nlohmann::json& warning : report.at("warnings")) values.push_back(warning.at(field));
  return values;
}

}  // namespace alloctrace::testing
