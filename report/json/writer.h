// Writes JSON. Libraries hold numbers in 64 bits, and ours must be exact in 128.
#pragma once

#include <absl/strings/ascii.h>

#include <functional>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

#include "report/formats.h"

namespace alloctrace::report {

// One value, held as its text.
class Json {
 public:
  Json() = default;             // null
  Json(std::string_view text);  // valid UTF-8
  Json(const std::string& text) : Json(std::string_view(text)) {}
  Json(const char* text) : Json(std::string_view(text)) {}
  Json(bool value) : text_(value ? "true" : "false") {}
  template <class Number>
  requires std::is_arithmetic_v<Number> || std::is_same_v<Number, Sum> ||
      std::is_same_v<Number, Change>
      Json(Number value) : text_(fmt::format("{}", value)) {}
  template <class T>
  Json(const std::optional<T>& value) : Json(value ? Json(*value) : Json()) {}

  // `text` is JSON already.
  static Json raw(std::string text);

  // Keys are not escaped.
  using Members = std::initializer_list<std::pair<std::string_view, Json>>;
  static Json object(Members members = {}) { return std::move(raw("{}").add(members)); }
  Json& add(Members members);

  static Json array(std::initializer_list<Json> items = {}) {
    return array(items, std::identity());
  }
  // It stops once it is longer than any report may be.
  static Json array(const auto& items, const auto& convert) {
    Json array = raw("[]");
    for (const auto& item : items) {
      if (array.text_.size() <= kMaxReportBytes) array.push(std::invoke(convert, item));
    }
    return array;
  }
  void push(const Json& item);

  const std::string& text() const { return text_; }
  // An object without its closing brace, so that a large last member can be written in place.
  std::string_view unclosed() const { return std::string_view(text_).substr(0, text_.size() - 1); }

 private:
  void reopen();

  std::string text_ = "null";
};

inline Json value_if(bool known, Json value) { return known ? std::move(value) : Json(); }
inline Json text_or_null(std::string_view text) { return value_if(!text.empty(), text); }
inline Json hex_json(uint64_t value) { return fmt::format("{:#x}", value); }

// "target_exited" for ENDING_TARGET_EXITED. A value from a later release is "unspecified".
template <class Enum>
Json enum_json(Enum value, std::string_view prefix) {
  const auto* known = google::protobuf::GetEnumDescriptor<Enum>()->FindValueByNumber(value);
  return known ? absl::AsciiStrToLower(known->name().substr(prefix.size())) : "unspecified";
}

}  // namespace alloctrace::report
