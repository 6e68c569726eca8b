#include "cli/debuginfod_servers.h"

#include <cstdlib>
#include <sstream>

#include "base/text.h"
#include "cli/terminal.h"
#include "symbolizer/names/debuginfod.h"

namespace alloctrace::cli {
namespace {

std::vector<std::string> servers_in_environment() {
  const char* list = std::getenv("DEBUGINFOD_URLS");
  std::istringstream words(list != nullptr ? list : "");
  std::vector<std::string> urls;
  for (std::string word; words >> word;) {
    // Fedora's list also holds elfutils' policies for checking signatures, such as ima:enforcing.
    if (!word.starts_with("ima:")) urls.push_back(word);
  }
  return urls;
}

}  // namespace

void choose_debuginfod_servers(symbolizer::DebugSearch& search, bool disabled,
                               const std::function<void()>& clear_line) {
  const bool from_environment = search.debuginfod_urls.empty();
  if (from_environment) search.debuginfod_urls = servers_in_environment();
  if (disabled) search.debuginfod_urls.clear();
  if (search.debuginfod_urls.empty()) return;
  // `run` names a few files early, one at a time, and a dead server must cost only one deadline.
  search.debuginfod = std::make_shared<symbolizer::names::Debuginfod>(
      search, [from_environment, clear_line](const std::string& server) {
        clear_line();
        tell(fmt::format(
            "asking {} for debug files{}", printable(server),
            from_environment ? ", as DEBUGINFOD_URLS says; --no-debuginfod turns that off" : ""));
      });
}

}  // namespace alloctrace::cli
