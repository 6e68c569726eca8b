// One table of the front page, filtered, sorted and paged by links.
#pragma once

#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "daemon/pages/listing_query.h"

namespace alloctrace::daemon {

struct ListingTable {
  static constexpr size_t kRowsPerPage = 50;
  static constexpr size_t kRowsBesideOthers = 10;

  struct Column {
    std::string_view title;
    std::string_view key;  // for `sort`; empty if it cannot be sorted by
    std::string_view style;
  };
  struct Cell {
    std::string html;
    std::variant<int64_t, std::string> value;  // numbers sort largest first, and texts from A
  };
  struct Row {
    std::string service;
    std::string words;  // what the filter searches, beside the service
    std::vector<Cell> cells;
  };

  std::string_view key;  // for `table`
  std::string_view title;
  std::vector<Column> columns;
  std::vector<Row> rows;  // in their usual order
  std::string note;       // markup
};

std::string write_listing_table(ListingTable table, const ListingQuery& query);

}  // namespace alloctrace::daemon
