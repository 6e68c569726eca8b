#pragma once

#include <chrono>
#include <memory>
#include <string>
#include <vector>

#include "base/result.h"
#include "symbolizer/module_source.h"

namespace alloctrace::symbolizer::names {

// Fetches the debug files of one recording into a cache of bounded size.
//
// libdebuginfod takes its servers and its cache from the environment alone, which a threaded
// daemon cannot change, and bounds its cache only by age. The protocol is one GET, so this uses
// libcurl.
class Debuginfod {
 public:
  explicit Debuginfod(const DebugSearch& search);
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
  };

  Status download(Server& server, const std::string& build_id, const std::string& path);
  void trim_cache(const std::string& keep) const;

  std::vector<Server> servers_;
  std::string cache_dir_;
  uint64_t cache_bytes_;
  std::chrono::nanoseconds time_left_;
  std::unique_ptr<Http> http_;
};

}  // namespace alloctrace::symbolizer::names
