#pragma once

#include <gelf.h>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/c_handle.h"
#include "base/result.h"
#include "symbolizer/elf_summary.h"

namespace alloctrace::symbolizer {

inline constexpr size_t kMaxProgramHeaders = 4096;
inline constexpr size_t kMaxBuildIdBytes = 256;

// An executable or shared library, mapped for reading. Only the worker may use it: the file is
// untrusted, and reading it raises SIGBUS if someone truncates it meanwhile.
class ElfFile {
 public:
  struct Section {
    std::string_view name;
    GElf_Shdr header;
    Elf_Scn* handle;
  };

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

  std::string build_id() const;  // hexadecimal; empty without one
  bool is_go() const;

 private:
  ElfFile() = default;

  Status read_program_headers();
  void read_section_headers();
  std::string_view segment_bytes_at(ElfAddress address, uint32_t required_flags) const;

  CHandle<Elf, elf_end> elf_;
  GElf_Ehdr header_{};
  std::string_view image_;
  std::vector<GElf_Phdr> program_headers_;
  std::vector<Segment> segments_;
  std::vector<Section> sections_;
};

// The NUL-terminated string at `offset` of a string table, cut to `max_bytes`.
std::string_view string_at(std::string_view table, uint64_t offset, size_t max_bytes);

}  // namespace alloctrace::symbolizer
