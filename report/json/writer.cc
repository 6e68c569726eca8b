#include "report/json/writer.h"

namespace alloctrace::report {

Json::Json(std::string_view text) : text_(1, '"') {
  for (const char byte : text) {
    if (byte == '"' || byte == '\\') text_ += '\\';
    if (static_cast<uint8_t>(byte) >= ' ') {
      text_ += byte;
    } else {
      text_ += fmt::format("\\u{:04x}", static_cast<int>(byte));
    }
  }
  text_ += '"';
}

Json Json::raw(std::string text) {
  Json json;
  json.text_ = std::move(text);
  return json;
}

void Json::reopen() {
  text_.pop_back();
  if (text_.size() > 1) text_ += ',';
}

Json& Json::add(Members members) {
  for (const auto& [key, value] : members) {
    reopen();
    (text_ += '"').append(key).append("\":").append(value.text_) += '}';
  }
  return *this;
}

void Json::push(const Json& item) {
  reopen();
  text_.append(item.text_) += ']';
}

}  // namespace alloctrace::report
