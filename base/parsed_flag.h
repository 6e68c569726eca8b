// CLI11 flags whose values our own parsers read. Only the programs' main.cc should include it,
// because CLI11 is slow to compile.
#pragma once

#include <CLI/CLI.hpp>
#include <string>

#include "base/result.h"

namespace alloctrace {

// For a flag's callback: an exception is the only way to tell CLI11 that a value is wrong.
template <class T>
T value_of_flag(const std::string& flag, Result<T> parsed) {
  if (!parsed) throw CLI::ValidationError(flag, parsed.error().message);
  return *std::move(parsed);
}

// A flag whose text `parse` turns into the value of `place`. `type` is its value's name in --help.
template <class Place, class Parse>
CLI::Option* add_parsed(CLI::App& command, const std::string& flag, const char* type, Place& place,
                        Parse parse, const std::string& help) {
  const auto set = [flag, &place, parse](const std::string& text) {
    place = value_of_flag(flag, parse(text));
  };
  return command.add_option_function<std::string>(flag, set, help)->type_name(type);
}

}  // namespace alloctrace
