#include "symbolizer/elf/compressed_section.h"

#include <zstd.h>

#include <algorithm>

#include "symbolizer/elf/byte_reader.h"

namespace alloctrace::symbolizer {
namespace {

constexpr uint32_t kZstd = 2;  // ELFCOMPRESS_ZSTD, which glibc 2.36 does not define

Failure cannot_inflate(std::string_view why) {
  return fail(ErrorKind::kInvalid, "cannot be inflated ({})", why);
}

Result<InflatedSection> inflated_by_libelf(Elf_Scn* section, int outcome) {
  const Elf_Data* data = outcome < 0 ? nullptr : elf_getdata(section, nullptr);
  if (data == nullptr || data->d_buf == nullptr) return cannot_inflate(elf_errmsg(-1));
  return InflatedSection{{static_cast<const char*>(data->d_buf), data->d_size}};
}

Result<InflatedSection> inflate_zstd(std::string_view frames, uint64_t size) {
  CHandle<void, free> memory(malloc(std::max<uint64_t>(size, 1)));
  if (!memory) return cannot_inflate("out of memory");
  const size_t written = ZSTD_decompress(memory.get(), size, frames.data(), frames.size());
  if (ZSTD_isError(written) != 0) {
    return cannot_inflate(fmt::format("zstd: {}", ZSTD_getErrorName(written)));
  }
  if (written != size) return cannot_inflate("zstd: it is shorter than its header says");
  const std::string_view bytes(static_cast<const char*>(memory.get()), size);
  return InflatedSection{bytes, std::move(memory)};
}

}  // namespace

Result<InflatedSection> inflate_section(Elf_Scn* section, std::string_view stored,
                                        unsigned word_bytes) {
  ByteReader reader(stored);
  const auto type = static_cast<uint32_t>(reader.word(word_bytes));
  const uint64_t size = reader.word(word_bytes);
  reader.word(word_bytes);  // the alignment
  if (type == kZstd) return inflate_zstd(reader.rest(), size);
  return inflated_by_libelf(section, elf_compress(section, 0, 0));
}

Result<InflatedSection> inflate_gnu_section(Elf_Scn* section, std::string_view stored) {
  // A section that would not shrink may be stored as it is.
  if (!stored.starts_with("ZLIB")) return InflatedSection{stored};
  return inflated_by_libelf(section, elf_compress_gnu(section, 0, 0));
}

}  // namespace alloctrace::symbolizer
