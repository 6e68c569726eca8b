#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <string_view>
#include <utility>

#include "proto/pprof.pb.h"
#include "proto/recording.pb.h"

namespace alloctrace::report {

// Fills the tables that a profile's samples and locations refer to. IDs count from 1 in the order
// of writing, as Parca demands.
class PprofTables {
 public:
  explicit PprofTables(proto::pprof::Profile& profile) : profile_(profile) { intern(""); }

  int64_t intern(std::string_view text);
  uint64_t function_of(std::string_view name, std::string_view file);

  void describe(proto::pprof::ValueType& type, std::string_view name, std::string_view unit);
  void add_label(proto::pprof::Sample& sample, std::string_view key, std::string_view text);

  proto::pprof::Mapping& add_mapping();
  void describe(proto::pprof::Mapping& mapping, std::string_view path, std::string_view build_id,
                proto::Module::Names names);

 private:
  proto::pprof::Profile& profile_;
  absl::flat_hash_map<std::string_view, int64_t> strings_;  // the profile's own copies
  absl::flat_hash_map<std::pair<int64_t, int64_t>, uint64_t> functions_;
};

}  // namespace alloctrace::report
