#pragma once

#include <elfutils/libdw.h>
#include <gelf.h>

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/c_handle.h"
#include "base/result.h"
#include "symbolizer/elf/byte_reader.h"
#include "symbolizer/elf/compressed_section.h"
#include "symbolizer/elf/dwarf_reader.h"
#include "symbolizer/elf/elf_limits.h"
#include "symbolizer/elf_summary.h"

namespace alloctrace::symbolizer {

struct Section {
  std::string_view name;
  GElf_Shdr header;  // as stored, even once the section has been inflated
  Elf_Scn* handle;
};

struct Note {
  uint32_t type = 0;
  std::string_view owner;  // with its terminating zero
  std::string_view data;
};

// The next in a note section or segment.
std::optional<Note> read_note(ByteReader& notes);

// A little-endian ELF file, mapped for reading. It needs no descriptor once open. Only the worker
// may use it: the file is untrusted, and reading it raises SIGBUS if someone truncates it
// meanwhile.
class ElfFile {
 public:
  // An executable or shared library, which need be no more whole than a loader needs it to be. An
  // error's message says what the file is instead.
  static Result<ElfFile> open(int fd);

  // A file of any type, such as a debug file, that has not lost its end. An error's message
  // completes "the file ...".
  static Result<ElfFile> open_whole(int fd);

  // One that libelf already has open.
  static Result<ElfFile> share(Elf* elf);

  Elf* handle() const { return elf_.get(); }
  const GElf_Ehdr& header() const { return header_; }
  unsigned word_bytes() const { return header_.e_ident[EI_CLASS] == ELFCLASS64 ? 8 : 4; }
  std::string_view image() const { return image_; }
  const std::vector<Segment>& segments() const { return segments_; }
  const std::vector<GElf_Phdr>& program_headers() const { return program_headers_; }
  // Without the null section. Loaders ignore section headers, so a file whose headers are damaged
  // is read as one without.
  const std::vector<Section>& sections() const { return sections_; }

  const GElf_Phdr* find_program_header(uint32_t type) const;
  const Section* find_section(std::string_view name) const;
  const Section* find_section(uint32_t type) const;
  // ".debug_`suffix`", or its older compressed form ".zdebug_`suffix`".
  const Section* find_debug_section(std::string_view suffix) const;

  // Inflated, if it is compressed. Empty when the file does not hold it. An error's message
  // completes "the file ...".
  Result<std::string_view> read(const Section& section) const;
  Result<std::string_view> read_debug_section(std::string_view suffix) const;
  // The same, but empty in place of an error.
  std::string_view bytes_of(const Section& section) const;
  std::string_view debug_bytes(std::string_view suffix) const;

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

  // Of the sections that names need. An error's message completes "the file ...".
  Result<Dwarf*> dwarf();

 private:
  ElfFile() = default;

  static Result<ElfFile> map(int fd);
  static Result<ElfFile> read_headers(CHandle<Elf, elf_end> elf);
  Status check_loadable() const;
  bool is_whole() const;
  std::string_view segment_bytes_at(ElfAddress address, uint32_t required_flags) const;

  CHandle<Elf, elf_end> elf_;
  mutable std::map<Elf_Scn*, Result<InflatedSection>> inflated_;
  std::optional<DwarfReader> dwarf_;
  GElf_Ehdr header_{};
  std::string_view image_;
  std::vector<GElf_Phdr> program_headers_;
  bool has_all_program_headers_ = true;
  std::vector<Segment> segments_;
  std::vector<Section> sections_;
};

}  // namespace alloctrace::symbolizer
