#include "daemon/pages/listing_table.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>
#include <fmt/format.h>

#include <algorithm>

#include "base/units.h"
#include "daemon/pages/markup.h"

namespace alloctrace::daemon {
namespace {

void filter_rows(ListingTable& table, const ListingQuery& query) {
  const std::vector<std::string> words =
      absl::StrSplit(absl::AsciiStrToLower(query.filter), ' ', absl::SkipEmpty());
  std::erase_if(table.rows, [&](const ListingTable::Row& row) {
    const std::string text = absl::AsciiStrToLower(row.service + " " + row.words);
    const auto is_absent = [&](const std::string& word) { return text.find(word) == text.npos; };
    return (!query.service.empty() && row.service != query.service) ||
           std::ranges::any_of(words, is_absent);
  });
}

// The table has a row.
bool is_descending(const ListingTable& table, size_t column, const ListingQuery& query) {
  if (!query.order.empty()) return query.order == "desc";
  return std::holds_alternative<int64_t>(table.rows[0].cells[column].value);
}

void sort_rows(ListingTable& table, const ListingQuery& query) {
  const auto sorted = std::ranges::find(table.columns, query.sort, &ListingTable::Column::key);
  if (query.sort.empty() || sorted == table.columns.end()) return;
  const auto column = static_cast<size_t>(sorted - table.columns.begin());
  const bool descending = is_descending(table, column, query);
  std::ranges::stable_sort(table.rows, [&](const auto& a, const auto& b) {
    return (descending ? b : a).cells[column].value < (descending ? a : b).cells[column].value;
  });
}

std::string column_heading(const ListingTable& table, size_t index, const ListingQuery& query) {
  const ListingTable::Column& column = table.columns[index];
  if (column.key.empty()) return fmt::format(R"(<th class="{}">{})", column.style, column.title);
  ListingQuery next = query;
  next.table = table.key;
  next.sort = column.key;
  next.order.clear();
  next.page = 1;
  if (query.sort != column.key) {
    return fmt::format(R"(<th class="{}">{})", column.style, link_to(next.address(), column.title));
  }
  const bool descending = is_descending(table, index, query);
  next.order = descending ? "asc" : "desc";
  return fmt::format(R"(<th class="{}" aria-sort="{}">{}&nbsp;{})", column.style,
                     descending ? "descending" : "ascending", link_to(next.address(), column.title),
                     descending ? "&darr;" : "&uarr;");
}

// `shown` is of the page that is shown.
std::string page_links(const ListingTable& table, ListingQuery shown, uint64_t pages) {
  const bool is_alone = !shown.table.empty();
  const uint64_t page = shown.page;
  const auto link = [&](uint64_t to, std::string_view text) {
    shown.page = to;
    return link_to(shown.address(), text);
  };
  if (pages == 1) return "";
  if (!is_alone && page == 1) {
    shown.table = table.key;
    return fmt::format("<nav>{}</nav>\n", link(1, "See all " + format_count(table.rows.size())));
  }
  return fmt::format("<nav>{}<span>Page {} of {}</span>{}</nav>\n",
                     page > 1 ? link(page - 1, "Previous") : "", page, pages,
                     page < pages ? link(page + 1, "Next") : "");
}

}  // namespace

std::string write_listing_table(ListingTable table, const ListingQuery& query) {
  const size_t all = table.rows.size();
  filter_rows(table, query);
  const size_t count = table.rows.size();
  std::string html = fmt::format(
      "<section id=\"{}\">\n<h2>{} <span class=\"muted\">{}{}</span></h2>\n{}", table.key,
      table.title, format_count(count), count == all ? "" : " of " + format_count(all), table.note);
  if (count == 0) {
    return html + fmt::format("<p class=\"muted\">{}\n</section>\n",
                              all == 0 ? "There are none." : "None matches.");
  }
  sort_rows(table, query);

  const size_t per_page =
      query.table.empty() ? ListingTable::kRowsBesideOthers : ListingTable::kRowsPerPage;
  const uint64_t pages = (count + per_page - 1) / per_page;
  ListingQuery shown = query;
  shown.page = std::min(query.page, pages);  // rows may have gone since the link was made

  html += "<table>\n<thead><tr>";
  for (size_t i = 0; i < table.columns.size(); ++i) html += column_heading(table, i, query);
  html += "\n<tbody>\n";
  for (size_t row = (shown.page - 1) * per_page; row < std::min(shown.page * per_page, count);
       ++row) {
    html += "<tr>";
    for (size_t i = 0; i < table.columns.size(); ++i) {
      html += fmt::format(R"(<td class="{}">{})", table.columns[i].style,
                          table.rows[row].cells[i].html);
    }
    html += "\n";
  }
  return html + "</table>\n" + page_links(table, shown, pages) + "</section>\n";
}

}  // namespace alloctrace::daemon
