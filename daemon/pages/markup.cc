#include "daemon/pages/markup.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>
#include <fmt/format.h>

#include "base/text.h"

namespace alloctrace::daemon {
namespace {

constexpr std::string_view kPageHead = R"(<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; img-src data:; base-uri 'none'; form-action 'self'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<style>
:root { color-scheme: light dark; --muted: #555; --alarm: #c5221f; }
@media (prefers-color-scheme: dark) { :root { --muted: #aaa; --alarm: #ff8a80; } }
body { font: 14px/1.5 system-ui, sans-serif; max-width: 75rem; margin: 1.5rem auto; padding: 0 1rem; overflow-wrap: anywhere; }
h1 { font-size: 1.4rem; margin: 0; }
h2 { font-size: 1.1rem; margin: 1.75rem 0 .25rem; }
h1 a, th a { color: inherit; }
p { margin: .5rem 0; }
li { margin: .5rem 0; }
form { display: flex; gap: .5rem; align-items: center; margin-top: 1rem; white-space: nowrap; }
input, button { font: inherit; padding: .3rem .6rem; }
input { flex: 0 1 24rem; min-width: 0; }
nav { display: flex; flex-wrap: wrap; gap: 0 1.25rem; margin: .5rem 0; }
table { border-collapse: collapse; width: 100%; }
th, td { padding: .3rem .6rem; border-bottom: 1px solid #8884; text-align: left; vertical-align: top; }
th:first-child, td:first-child { padding-left: 0; }
th, .short { white-space: nowrap; }
.number { text-align: right; white-space: nowrap; font-variant-numeric: tabular-nums; }
.time { width: 1%; white-space: nowrap; }
.muted, th, small { color: var(--muted); }
small { display: block; font-size: .85em; }
strong { color: var(--alarm); }
a { text-decoration: none; }
a:hover { text-decoration: underline; }
@media (max-width: 44rem) {
  body { margin-top: .75rem; padding: 0 .6rem; }
  th, td { padding: .45rem 0 .45rem .5rem; font-size: 13px; }
  th, .time { white-space: normal; overflow-wrap: normal; }
  .time { min-width: 5.2rem; }
  .number strong { display: block; }
  .number { font-size: 12px; }
  .wide { display: none; }
  input { flex-grow: 1; font-size: 16px; }
}
</style>
)";

}  // namespace

std::string as_html(std::string_view text) {
  return absl::StrReplaceAll(
      printable(text),
      {{"&", "&#38;"}, {"<", "&#60;"}, {">", "&#62;"}, {"\"", "&#34;"}, {"'", "&#39;"}});
}

std::string as_url_part(std::string_view text) {
  std::string part;
  for (const char byte : text) {
    if (absl::ascii_isalnum(byte) || byte == '-' || byte == '.' || byte == '_') {
      part += byte;
    } else {
      part += fmt::format("%{:02X}", static_cast<uint8_t>(byte));
    }
  }
  return part;
}

std::string query_string(const std::vector<std::pair<std::string, std::string>>& parameters) {
  std::string query;
  for (const auto& [name, value] : parameters) {
    if (value.empty()) continue;
    query +=
        fmt::format("{}{}={}", query.empty() ? '?' : '&', as_url_part(name), as_url_part(value));
  }
  return query;
}

std::string link_to(std::string_view address, std::string_view text) {
  return fmt::format(R"(<a href="{}">{}</a>)", as_html(address), as_html(text));
}

std::string whole_page(std::string_view title, std::string_view body) {
  return fmt::format("{}<title>{} - alloctrace</title>\n{}", kPageHead, as_html(title), body);
}

}  // namespace alloctrace::daemon
