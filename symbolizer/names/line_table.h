#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "symbolizer/elf/byte_reader.h"
#include "symbolizer/names/range_index.h"

namespace alloctrace::symbolizer::names {

struct LineSections {
  std::string_view line;
  std::string_view line_str;
  std::string_view str;
};

// One unit's line program, DWARF 2 to 5.
//
// libdw sorts the rows of all sequences into one list. The rows of functions that the linker
// discarded, which start at address 0, then mingle with those of real code and give it their
// lines. Here sequences stay apart, and those that begin outside `code` are dropped.
class LineTable {
 public:
  // A damaged program gives the sequences that were whole.
  LineTable(const LineSections& sections, uint64_t offset, std::string_view compile_directory,
            const RangeIndex& code);

  struct Row {
    uint64_t address;
    uint32_t file;
    uint32_t line;
  };
  const Row* find(uint64_t address) const;  // null when no sequence holds it

  // Without "." and "..", and absolute if the compiler's directory was. "" for a wrong index.
  std::string_view path(uint64_t file);

 private:
  struct Header;
  struct File {
    std::string_view name;
    uint64_t directory = 0;
    std::string path;  // made on first use
  };

  void read_old_files(ByteReader& in);
  static std::vector<File> read_entries(ByteReader& in, const Header& header,
                                        const LineSections& sections);
  void run(ByteReader program, const Header& header, const RangeIndex& code);
  void end_sequence(uint64_t end, const RangeIndex& code);

  std::vector<File> directories_;  // the first is the compiler's own
  std::vector<File> files_;
  std::vector<Row> rows_;
  std::vector<size_t> sequence_starts_{0};  // in rows_; one more than there are sequences
  RangeIndex sequences_;
};

}  // namespace alloctrace::symbolizer::names
