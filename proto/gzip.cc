#include "proto/gzip.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/gzip_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <zlib.h>

#include <algorithm>
#include <cstring>

namespace alloctrace::proto {

namespace io = google::protobuf::io;

Result<std::string> gzip(std::string_view bytes, Effort effort) {
  if (bytes.size() > INT32_MAX) return fail(ErrorKind::kLimit, "cannot compress more than 2 GiB");
  std::string output;
  io::StringOutputStream sink(&output);
  io::GzipOutputStream::Options options;
  options.compression_level = static_cast<int>(effort);
  io::GzipOutputStream stream(&sink, options);
  io::CodedOutputStream(&stream).WriteRaw(bytes.data(), static_cast<int>(bytes.size()));
  if (!stream.Close()) return fail(ErrorKind::kSystem, "cannot compress: zlib failed");
  return output;
}

std::optional<std::string> gunzip(std::string_view stream, size_t max_bytes) {
  constexpr size_t kEmptyMemberBytes = 20;
  if (stream.size() < kEmptyMemberBytes || stream.size() > INT32_MAX) return {};
  uint32_t stated_bytes = 0;  // a member ends with its inflated size
  std::memcpy(&stated_bytes, stream.end() - sizeof stated_bytes, sizeof stated_bytes);

  io::ArrayInputStream source(stream.data(), static_cast<int>(stream.size()));
  io::GzipInputStream inflater(&source, io::GzipInputStream::GZIP);
  constexpr size_t kUsualRatio = 8;  // the stated size is not trusted with memory
  std::string output;
  output.reserve(std::min(max_bytes, kUsualRatio * stream.size()));
  const void* data = nullptr;
  for (int count = 0; inflater.Next(&data, &count);) {
    if (static_cast<size_t>(count) > max_bytes - output.size()) return {};
    output.append(static_cast<const char*>(data), count);
  }
  // The inflater reports no error for a truncated member, or for several. The size shows both.
  if (inflater.ZlibErrorCode() < 0 || static_cast<uint32_t>(output.size()) != stated_bytes)
    return {};
  return output;
}

uint32_t checksum(std::string_view bytes) {
  return static_cast<uint32_t>(
      crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size()));
}

}  // namespace alloctrace::proto
