#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "proto/recording.pb.h"
#include "symbolizer/module_source.h"
#include "symbolizer/names/build_id_search.h"
#include "symbolizer/worker.h"

namespace alloctrace::symbolizer::names {

// What the worker found for one module, checked. All text is printable and of bounded length.
struct ModuleAnswer {
  struct Place {
    uint32_t function;  // index into strings
    uint32_t file;      // index into strings
    uint32_t line;
    uint32_t short_name;  // index into strings
  };
  std::vector<std::vector<Place>> chains;  // for each address; empty when it has no name
  std::vector<std::string> strings;

  proto::Frame::Unnamed reason = proto::Frame::UNNAMED_NO_SYMBOL;  // for those with no name
  bool was_read = false;  // the module or a debug file of it
  proto::Module::Names names = proto::Module::NAMES_NONE;
  std::string debug_file;
  std::string problem;
  bool problem_is_routine = false;
};

// Has the worker name the modules of one recording.
class ModuleLookup {
 public:
  ModuleLookup(const DebugSearch& search, Worker& worker)
      : search_(search), worker_(worker), by_build_id_(search, worker) {}

  // `addresses` ascend.
  ModuleAnswer look_up(const proto::Module& module, ModuleSource source,
                       std::span<const uint64_t> addresses);

 private:
  struct Pass;
  Result<Pass> run_pass(const proto::Module& module, ModuleSource source,
                        std::span<const uint64_t> addresses, bool read_dwarf);

  const DebugSearch& search_;
  Worker& worker_;
  BuildIdSearch by_build_id_;
};

}  // namespace alloctrace::symbolizer::names
