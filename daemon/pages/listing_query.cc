#include "daemon/pages/listing_query.h"

#include <absl/strings/ascii.h>
#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"
#include "daemon/config/config_values.h"
#include "daemon/pages/markup.h"

namespace alloctrace::daemon {
namespace {

Status choose_word(std::string& field, const std::string& text,
                   const std::vector<std::string_view>& choices) {
  field = absl::AsciiStrToLower(text);
  if (std::ranges::count(choices, field) != 0) return {};
  return fail(ErrorKind::kInvalid, "'{}' is not one of {}", printable(text),
              fmt::join(choices, ", "));
}

Status set_listing_parameter(ListingQuery& query, const std::string& name,
                             const std::string& text) {
  if (name == "table") return choose_word(query.table, text, {"services", "dumps", "processes"});
  if (name == "order") return choose_word(query.order, text, {"asc", "desc"});
  if (name == "sort") {
    return choose_word(query.sort, text,
                       {"name", "service", "resident", "heap", "growth", "processes", "time"});
  }
  if (name == "page")
    return number_between(1, INT32_MAX)(text).map([&](uint64_t page) { query.page = page; });
  if (name == "q" && text.size() > ListingQuery::kMaxFilterBytes)
    return fail(ErrorKind::kInvalid, "it is longer than {} bytes", ListingQuery::kMaxFilterBytes);
  if (name == "q") {
    query.filter = text;
  } else if (name == "service") {
    query.service = text;
  } else {
    query.unknown.push_back(name);
  }
  return {};
}

}  // namespace

Result<ListingQuery> ListingQuery::parse(const NamedValues& given) {
  ListingQuery query;
  for (const auto& [name, text] : given) {
    if (text.empty()) continue;  // a form sends its empty fields
    const Status set = set_listing_parameter(query, absl::AsciiStrToLower(name), text);
    if (!set) return fail(ErrorKind::kInvalid, "{}: {}", printable(name), set.error().message);
  }
  return query;
}

NamedValues ListingQuery::parameters() const {
  return {{"table", table}, {"service", service}, {"q", filter}, {"sort", sort}, {"order", order}};
}

std::string ListingQuery::address() const {
  NamedValues all = parameters();
  if (page != 1) all.emplace_back("page", std::to_string(page));
  return "./" + query_string(all);
}

}  // namespace alloctrace::daemon
