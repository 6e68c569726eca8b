#include "proto/gzip.h"

#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>
#include <array>

#include "base/c_handle.h"

namespace alloctrace::proto {
namespace {

constexpr int kGzipWindowBits = MAX_WBITS + 16;
constexpr int kMemoryLevel = 8;
constexpr size_t kMaxInputBytes = size_t{1} << 31;  // zlib counts its input in 32 bits

z_stream reading(std::string_view bytes) {
  z_stream stream{};
  stream.next_in = reinterpret_cast<const Bytef*>(bytes.data());
  stream.avail_in = static_cast<uInt>(bytes.size());
  return stream;
}

// Runs `step` to the end of the stream. A stated size is not trusted with memory.
std::optional<std::string> drain(z_stream& stream, int (*step)(z_streamp, int), int flush,
                                 size_t max_bytes) {
  constexpr size_t kUsualRatio = 8;
  std::string output;
  if (step == inflate) output.reserve(std::min(max_bytes, kUsualRatio * stream.avail_in));
  std::array<char, 65536> buffer;
  for (;;) {
    stream.next_out = reinterpret_cast<Bytef*>(buffer.data());
    stream.avail_out = buffer.size();
    const int code = step(&stream, flush);
    const size_t count = buffer.size() - stream.avail_out;
    if ((code != Z_OK && code != Z_STREAM_END) || count > max_bytes - output.size()) return {};
    output.append(buffer.data(), count);
    if (code == Z_STREAM_END) break;
  }
  if (stream.avail_in != 0) return {};
  return output;
}

}  // namespace

Result<std::string> gzip(std::string_view bytes, Effort effort) {
  if (bytes.size() > kMaxInputBytes) {
    return fail(ErrorKind::kLimit, "cannot compress more than 2 GiB");
  }
  z_stream stream = reading(bytes);
  if (deflateInit2(&stream, static_cast<int>(effort), Z_DEFLATED, kGzipWindowBits, kMemoryLevel,
                   Z_DEFAULT_STRATEGY) != Z_OK) {
    return fail(ErrorKind::kSystem, "cannot compress: out of memory");
  }
  const CHandle<z_stream, deflateEnd> owner(&stream);
  auto output = drain(stream, deflate, Z_FINISH, SIZE_MAX);
  if (!output) return fail(ErrorKind::kSystem, "cannot compress: zlib failed");
  return std::move(*output);
}

std::optional<std::string> gunzip(std::string_view stream, size_t max_bytes) {
  z_stream state = reading(stream);
  if (stream.size() > kMaxInputBytes || inflateInit2(&state, kGzipWindowBits) != Z_OK) return {};
  const CHandle<z_stream, inflateEnd> owner(&state);
  return drain(state, inflate, Z_NO_FLUSH, max_bytes);
}

uint32_t checksum(std::string_view bytes) {
  return static_cast<uint32_t>(
      crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size()));
}

}  // namespace alloctrace::proto
