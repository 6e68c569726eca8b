// Every program must do under every mode exactly what it does untraced. To add one of either, add a
// row to programs.cc or modes.h.
#include <gmock/gmock.h>

#include <algorithm>
#include <ostream>
#include <tuple>

#include "tests/e2e/transparency/observe.h"
#include "tests/support/requirements.h"

namespace alloctrace::testing {

// GoogleTest puts these in the names that ctest shows.
void PrintTo(const Program& program, std::ostream* out) { *out << program.name; }
void PrintTo(const Mode& mode, std::ostream* out) { *out << mode.name; }

namespace {

std::vector<std::string> file_names(const Observation& observation) {
  std::vector<std::string> names;
  names.reserve(observation.files.size());
  for (const auto& file : observation.files) names.push_back(file.first);
  return names;
}

std::string everything_written(const Observation& observation) {
  std::string all = observation.out + observation.err;
  for (const auto& file : observation.files) all += file.second;
  return all;
}

void expect_same_file(const std::string& name, const std::string& traced,
                      const std::string& untraced) {
  if (untraced.find('\0') == std::string::npos) {
    EXPECT_EQ(traced, untraced) << name;
  } else {
    EXPECT_TRUE(traced == untraced) << name << " differs from byte "
                                    << std::ranges::mismatch(traced, untraced).in1 - traced.begin();
  }
}

class Transparency : public ::testing::TestWithParam<std::tuple<Program, Mode>> {};

TEST_P(Transparency, SameStatusOutputAndFiles) {
  REQUIRE_ROOT();
  const auto& [program, mode] = GetParam();
  const Observation untraced = observe(program, {"untraced"});
  ASSERT_EQ(untraced.status, program.status) << untraced.out << untraced.err;
  ASSERT_NE(everything_written(untraced).find(program.expected_text), std::string::npos)
      << untraced.out << untraced.err;

  const Observation traced = observe(program, mode);
  EXPECT_EQ(traced.status, untraced.status);
  EXPECT_EQ(traced.out, untraced.out);
  EXPECT_EQ(traced.err, untraced.err);
  ASSERT_EQ(file_names(traced), file_names(untraced));
  for (const auto& [name, bytes] : untraced.files) {
    expect_same_file(name, traced.files.at(name), bytes);
  }
}

INSTANTIATE_TEST_SUITE_P(Of, Transparency,
                         ::testing::Combine(::testing::ValuesIn(programs()),
                                            ::testing::ValuesIn(modes())),
                         [](const auto& test) {
                           return std::get<0>(test.param).name + "_under_" +
                                  std::get<1>(test.param).name;
                         });

}  // namespace
}  // namespace alloctrace::testing
