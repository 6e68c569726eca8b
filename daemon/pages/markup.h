// What the daemon's own pages share. They have no script, and their links are relative, so that
// they work behind a proxy.
#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace alloctrace::daemon {

std::string as_html(std::string_view text);
std::string as_url_part(std::string_view text);

// "?a=1&b=2", without the parameters that have no value. Empty if none has.
std::string query_string(const std::vector<std::pair<std::string, std::string>>& parameters);

// Neither is markup.
std::string link_to(std::string_view address, std::string_view text);

// `title` is text, and `body` is markup.
std::string whole_page(std::string_view title, std::string_view body);

}  // namespace alloctrace::daemon
