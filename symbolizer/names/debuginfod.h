#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "base/result.h"
#include "symbolizer/module_source.h"

namespace alloctrace::symbolizer::names {

// Fetches the debug files of one recording or command into a cache of bounded size.
//
// libdebuginfod takes its servers and its cache from the environment alone, which a threaded
// daemon cannot change, and bounds its cache only by age. The protocol is one GET, so this uses
// libcurl.
class Debuginfod {
 public:
  // Called before the first request to each server, with its URL less any password.
  using Announce = std::function<void(const std::string& server)>;

  explicit Debuginfod(
      const DebugSearch& search, Announce announce = [](const std::string&) {});
  ~Debuginfod();

  // The path of the file in the cache. kNotFound when every server says that it has none.
  Result<std::string> fetch(const std::string& build_id);

  // Drops a file that turned out to be wrong, so that it is fetched again next time.
  void discard(const std::string& path) const;

 private:
  class Http;
  struct Server {
    std::string url;
    std::string failure;  // once set, it is not asked again
    std::set<std::string> lacked_build_ids;
    bool was_asked = false;
  };

  Status download(Server& server, const std::string& build_id, const std::string& path);
  void trim_cache(const std::string& keep) const;

  Announce announce_;
  std::vector<Server> servers_;
  std::string cache_dir_;
  uint64_t cache_bytes_;
  std::chrono::nanoseconds time_left_;
  std::unique_ptr<Http> http_;
};

}  // namespace alloctrace::symbolizer::names
