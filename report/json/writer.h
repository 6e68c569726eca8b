// Writing JSON. Libraries hold numbers in 64 bits, and ours must be exact in 128.
#pragma once

#include <absl/strings/ascii.h>

#include <optional>
#include <string>
#include <string_view>

#include "report/formats.h"

namespace alloctrace::report::json {

// A recording's strings are printable, so only two characters need an escape.
inline std::string json_string(std::string_view text) {
  std::string json = "\"";
  for (const char byte : text) {
    if (byte == '"' || byte == '\\') json += '\\';
    json += byte;
  }
  return json += '"';
}

class Object {
 public:
  Object& json(std::string_view key, std::string_view value) {
    members_.append(members_.empty() ? "\"" : ",\"").append(key).append("\":").append(value);
    return *this;
  }
  Object& text(std::string_view key, std::string_view value) {
    return json(key, json_string(value));
  }
  Object& number(std::string_view key, Sum value) { return json(key, decimal(value)); }
  Object& change(std::string_view key, Change value) { return json(key, signed_decimal(value)); }
  Object& flag(std::string_view key, bool value) { return json(key, value ? "true" : "false"); }
  Object& text_or_null(std::string_view key, std::string_view value) {
    return value.empty() ? json(key, "null") : text(key, value);
  }
  Object& number_if(bool known, std::string_view key, Sum value) {
    return known ? number(key, value) : json(key, "null");
  }
  template <class Number>
  Object& number_or_null(std::string_view key, const std::optional<Number>& value) {
    return value ? change(key, static_cast<Change>(*value)) : json(key, "null");
  }

  Object& append(const Object& other) {
    members_.append(members_.empty() ? "" : ",").append(other.members_);
    return *this;
  }

  // Without its closing brace, for a last member that is written piece by piece.
  std::string open() const { return "{" + members_; }
  std::string close() const { return open() += '}'; }

 private:
  std::string members_;
};

template <class Items, class Write>
std::string array_of(const Items& items, Write write) {
  std::string json = "[";
  for (const auto& item : items) {
    if (json.size() > kMaxReportBytes) break;  // write_json() then fails
    json.append(json.size() > 1 ? "," : "").append(write(item));
  }
  return json += ']';
}

// "target_exited" for ENDING_TARGET_EXITED. A value from a later release is "unspecified".
template <class Enum>
std::string key_of(Enum value, std::string_view prefix) {
  const auto* known = google::protobuf::GetEnumDescriptor<Enum>()->FindValueByNumber(value);
  return known ? absl::AsciiStrToLower(known->name().substr(prefix.size())) : "unspecified";
}

}  // namespace alloctrace::report::json
