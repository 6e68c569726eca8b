#pragma once

#include <gelf.h>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/result.h"
#include "symbolizer/elf/byte_reader.h"
#include "symbolizer/elf/sections.h"
#include "symbolizer/elf_summary.h"

namespace alloctrace::symbolizer {

// An executable or shared library, mapped for reading. Only the worker may use it: the file is
// untrusted, and reading it raises SIGBUS if someone truncates it meanwhile.
class ElfFile {
 public:
  static Result<ElfFile> open(int fd);

  Elf* handle() const { return elf_.get(); }
  const GElf_Ehdr& header() const { return header_; }
  unsigned word_bytes() const { return header_.e_ident[EI_CLASS] == ELFCLASS64 ? 8 : 4; }
  std::string_view image() const { return image_; }
  const std::vector<Segment>& segments() const { return segments_; }
  const std::vector<Section>& sections() const { return sections_; }  // may be empty

  const GElf_Phdr* find_program_header(uint32_t type) const;
  const Section* find_section(std::string_view name) const;
  std::string_view bytes_of(const Section& section) const;  // as stored

  // From `address` to the end of what the file holds of its segment. Empty outside any.
  std::string_view bytes_at(ElfAddress address) const;
  std::string_view code_at(ElfAddress address) const;  // executable segments only

  // `bytes` must be a part of image().
  FileOffset offset_of(std::string_view bytes) const {
    return {static_cast<uint64_t>(bytes.data() - image_.data())};
  }

  std::optional<uint64_t> dynamic_value(int64_t tag) const;
  std::string_view dynamic_strings() const;

  std::string build_id() const { return build_id_of(handle()); }
  bool is_go() const;

 private:
  ElfFile() = default;

  Status read_program_headers();
  std::string_view segment_bytes_at(ElfAddress address, uint32_t required_flags) const;

  ElfHandle elf_;
  GElf_Ehdr header_{};
  std::string_view image_;
  std::vector<GElf_Phdr> program_headers_;
  std::vector<Segment> segments_;
  std::vector<Section> sections_;
};

}  // namespace alloctrace::symbolizer
