#pragma once

#include <elfutils/libdw.h>

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/result.h"
#include "symbolizer/elf/elf_file.h"
#include "symbolizer/names/split_unit.h"
#include "symbolizer/worker.h"

namespace alloctrace::proto {
class FileQuery;
class NamingReply;
}  // namespace alloctrace::proto

namespace alloctrace::symbolizer::names {

class ParsedFile;

// The worker's side of the search for the debug files of one module, during one request. The
// parent offers candidates without parsing them; this refuses those of another build. What is
// missing, and why, goes into the reply.
class DebugFiles {
 public:
  struct Match {
    std::shared_ptr<ParsedFile> file;
    uint32_t number = 0;  // as in proto::FileQuery
  };

  DebugFiles(const FileProvider& parent, proto::NamingReply& reply)
      : parent_(parent), reply_(reply) {}

  // Files of the same build as the module, up to the first with usable DWARF. `module` is null
  // when only its build ID is known.
  std::vector<Match> find_debug_files(const ParsedFile* module, const std::string& build_id,
                                      bool read_dwarf);

  // For the DWARF in the last of those files, or else in the module.
  std::optional<ElfFile> find_shared_file(std::string_view name, const std::string& build_id);
  // `known` has the packages that served earlier units, and gains the one that serves this.
  using Packages = std::vector<std::shared_ptr<const DwarfPackage>>;
  std::optional<SplitUnit> find_split_unit(const ElfFile& linked, Dwarf_Die skeleton,
                                           Packages& known);

 private:
  struct OfferedPackage {
    Result<std::shared_ptr<const DwarfPackage>> package;
    uint32_t number = 0;
  };

  const std::vector<OfferedPackage>& offered_packages();
  std::optional<SplitUnit> find_dwo_file(const ElfFile& linked, Dwarf_Die skeleton);

  // Offers candidates to `accept` until it says true. It refuses one with an error.
  bool search(proto::FileQuery query, const std::function<Result<bool>(int fd)>& accept);
  void add_problem(const std::string& text, uint32_t refused_file = 0);

  const FileProvider& parent_;
  proto::NamingReply& reply_;
  uint32_t received_ = 0;
  uint32_t dwarf_holder_ = 0;
  std::optional<std::vector<OfferedPackage>> offered_packages_;
};

}  // namespace alloctrace::symbolizer::names
