#pragma once

#include <CLI/CLI.hpp>
#include <string>
#include <vector>

#include "base/parsed_flag.h"
#include "base/text.h"
#include "base/units.h"
#include "engine/options.h"

namespace alloctrace::engine {

inline Result<uint64_t> parse_buffer_bytes(const std::string& text) {
  auto bytes = parse_bytes(text);
  if (bytes && (*bytes < kMinBufferBytes || *bytes > kMaxBufferBytes)) {
    return fail(ErrorKind::kInvalid, "'{}' is not between {} and {}", printable(text),
                format_bytes(kMinBufferBytes), format_bytes(kMaxBufferBytes));
  }
  return bytes;
}

inline void add_debug_flags(CLI::App& app, symbolizer::DebugSearch& search, const char* group) {
  app.add_option("--debug-dir", search.debug_dirs,
                 "Look for debug files here before /usr/lib/debug")
      ->check(CLI::ExistingDirectory.description(""))
      ->type_name("DIR")
      ->allow_extra_args(false)
      ->group(group);
  app.add_option("--debuginfod", search.debuginfod_urls,
                 "Fetch missing debug files from this debuginfod server")
      ->type_name("URL")
      ->allow_extra_args(false)
      ->group(group);
}

// The flags that `alloctraced`, `alloctrace run` and `alloctrace capture` share, in the option
// group "Engine". `options` must outlive the parse.
inline void add_engine_flags(CLI::App& app, EngineOptions& options) {
  const auto set_pools = [&options](const std::vector<std::string>& specs) {
    if (specs.size() > kMaxPools) {
      throw CLI::ValidationError("--pool", fmt::format("give at most {} pools", kMaxPools));
    }
    options.pools.clear();
    for (const std::string& spec : specs) {
      options.pools.push_back(value_of_flag("--pool", parse_pool(spec)));
    }
  };

  add_parsed(app, "--buffer-bytes", "N", options.buffer_bytes, parse_buffer_bytes,
             fmt::format("Size of the kernel's event buffer (default {})",
                         format_bytes(options.buffer_bytes)))
      ->group("Engine");
  add_parsed(app, "--mapping-source", "syscalls|libc", options.mapping_source, parse_mapping_source,
             "See mmap and brk as system calls (default), or through libc's wrappers alone")
      ->group("Engine");
  // Each repeatable flag takes one value, so that it cannot swallow a command that follows it.
  app.add_option_function<std::vector<std::string>>(
         "--pool", set_pools,
         "Trace your own allocator too, as in alloc=pool_alloc,size=2,free=pool_free,pointer=2")
      ->type_name("SPEC")
      ->allow_extra_args(false)
      ->group("Engine");
  app.add_flag_callback(
         "--return-probes", [&options] { options.return_probes = true; },
         "Replace return addresses: faster, but it can kill a program whose signal handlers "
         "allocate")
      ->group("Engine");
  app.add_flag_callback(
         "--no-return-probes", [&options] { options.return_probes = false; },
         "Never replace return addresses (the default)")
      ->group("Engine");
  add_debug_flags(app, options.debug_search, "Engine");
}

}  // namespace alloctrace::engine
