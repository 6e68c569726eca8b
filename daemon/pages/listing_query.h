#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/result.h"
#include "daemon/http/http.h"

namespace alloctrace::daemon {

// The front page's parameters. An empty one was not given.
struct ListingQuery {
  static constexpr size_t kMaxFilterBytes = 200;

  static Result<ListingQuery> parse(const NamedValues& given);

  // Without the page's number, which a change to any other parameter makes meaningless.
  NamedValues parameters() const;
  std::string address() const;

  std::string table;   // the only one to show
  std::string filter;  // words that a row must all have, in any letter case
  std::string service;
  std::string sort;  // a column's key; a table without that column keeps its usual order
  std::string order;
  uint64_t page = 1;
  std::vector<std::string> unknown;  // mail and chat programs add parameters to links
};

}  // namespace alloctrace::daemon
