#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "proto/gzip.h"
#include "proto/pprof.pb.h"
#include "report/pprof/locations.h"

namespace alloctrace::report {

// Writes pprof's format, for reports and for the daemon's scrapes. IDs count from 1 in the order of
// writing, as Parca demands. Modules are told apart by address, so they must outlive the writer.
class ProfileWriter {
 public:
  struct Header {
    std::string executable;  // of the first mapping, which pprof takes for the program
    std::string default_sample_type;
    uint64_t period_bytes = 0;
    uint64_t time_unix_ns = 0;
    uint64_t duration_ns = 0;  // scrapers take a profile that has one for a delta
  };
  explicit ProfileWriter(const Header& header);

  void add_sample_type(std::string_view name, std::string_view unit);
  void add_comment(std::string_view text) { profile_.add_comment(intern(text)); }

  // Each returns an ID. A module gets one mapping, however often it is given.
  uint64_t add_mapping(const proto::Module& module);
  uint64_t add_location(const PprofLocation& location);

  // For add_sample(); many samples can share the result. Empty values are left out.
  using Label = std::pair<std::string_view, std::string_view>;
  std::string encode_labels(std::initializer_list<Label> labels);

  // Locations are innermost first, and there is one value for each sample type.
  void add_sample(std::span<const uint64_t> locations, std::span<const int64_t> values,
                  std::string_view labels);

  // In gzip's format.
  Result<std::string> finish(proto::Effort effort) &&;

 private:
  int64_t intern(std::string_view text);
  uint64_t function_of(const DisplayFrame& call);
  void describe(const proto::Module& module, proto::pprof::Mapping& mapping);

  google::protobuf::Arena arena_;
  proto::pprof::Profile& profile_;  // all but the samples
  std::string samples_;             // encoded
  std::string sample_, packed_;     // kept between samples for their capacity
  std::string executable_;          // empty once a module has taken the first mapping
  absl::flat_hash_map<std::string_view, int64_t> strings_;  // the profile's own copies
  absl::flat_hash_map<std::pair<int64_t, int64_t>, uint64_t> functions_;
  absl::flat_hash_map<const proto::Module*, uint64_t> mappings_;
};

}  // namespace alloctrace::report
