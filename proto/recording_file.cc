#include "proto/recording_file.h"

#include <fcntl.h>
#include <google/protobuf/stubs/logging.h>
#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/text.h"
#include "base/unique_fd.h"
#include "base/units.h"
#include "proto/allocator_kind.h"
#include "proto/gzip.h"
#include "proto/parsed_size.h"
#include "proto/validation.h"

namespace alloctrace::proto {
namespace {

// The first byte is not text, so that no tool takes the file for text.
constexpr std::string_view kMagic =
    "\x89"
    "alloctrace\n";

// The same in every format version, so that damage is never mistaken for a newer release.
struct Header {
  char magic[kMagic.size()];
  uint32_t version;
  uint32_t body_bytes;
  uint32_t message_bytes;  // the body, inflated
  uint32_t body_checksum;
  uint32_t header_checksum;  // of all before it
};
static_assert(sizeof(Header) == 32 && std::endian::native == std::endian::little);

std::string_view bytes_of(const Header& header) {
  return {reinterpret_cast<const char*>(&header), sizeof header};
}

uint32_t checksum_of(const Header& header) {
  return checksum(bytes_of(header).substr(0, offsetof(Header, header_checksum)));
}

Failure damaged(std::string_view name, std::string_view how) {
  return fail(ErrorKind::kInvalid, "{} is damaged: {}", name, how);
}

Failure too_large(std::string_view name, std::string_view verb, size_t limit) {
  return fail(ErrorKind::kLimit, "{} is too large: it {} more than the limit of {}", name, verb,
              format_bytes(limit));
}

// What a file may cost its reader grows with its size, so that a small one is always cheap. A real
// recording inflates about fivefold, and takes ten times that once it is parsed.
struct SizeLimit {
  std::string_view verb;
  size_t least_bytes;
  size_t per_body_byte;
  size_t most_bytes;

  size_t bytes(size_t body_bytes) const {
    return std::min(least_bytes + per_body_byte * body_bytes, most_bytes);
  }

  Status check(size_t wanted, size_t body_bytes, std::string_view name) const {
    if (wanted <= bytes(body_bytes)) return {};
    if (wanted > most_bytes) return too_large(name, verb, most_bytes);
    return fail(ErrorKind::kLimit, "{} for a file of its size",
                too_large(name, verb, bytes(body_bytes)).value().message);
  }
};
constexpr SizeLimit kInflated{"inflates to", size_t{32} << 20, 200, kMaxMessageBytes};
constexpr SizeLimit kParsed{"would need memory of", size_t{128} << 20, 2000, kMaxParsedBytes};

Result<Header> decode_header(std::string_view bytes, std::string_view name) {
  if (bytes.empty()) return fail(ErrorKind::kInvalid, "{} is empty, not a recording", name);
  if (!kMagic.starts_with(bytes.substr(0, kMagic.size()))) {
    return fail(ErrorKind::kInvalid,
                "{} is not an alloctrace recording; `alloctrace run -o FILE` and `alloctrace "
                "capture -o FILE` write one",
                name);
  }
  Header header{};
  if (bytes.size() < sizeof header) {
    return fail(ErrorKind::kInvalid, "{} is truncated: it ends inside its header", name);
  }
  std::memcpy(&header, bytes.data(), sizeof header);
  if (header.header_checksum != checksum_of(header) || header.version == 0) {
    return damaged(name, "its header does not match its checksum");
  }
  if (header.version > kFormatVersion) {
    return fail(ErrorKind::kUnsupported,
                "{} was written by a newer release, in format version {}; alloctrace {} reads up "
                "to version {}, so upgrade it",
                name, header.version, ALLOCTRACE_VERSION, kFormatVersion);
  }
  if (header.body_bytes > kMaxFileBytes - sizeof header) {
    return too_large(name, "holds", kMaxFileBytes);
  }
  return kInflated.check(header.message_bytes, header.body_bytes, name).map([&] { return header; });
}

Status check_parsed_size(std::string_view message, size_t body_bytes, std::string_view name) {
  const size_t limit = kParsed.bytes(body_bytes);
  // The worst message is one of empty processes, of two bytes each.
  if (message.size() * sizeof(Process) / 2 < limit * 3 / 4) return {};
  const auto size = parsed_size(message, limit);
  if (!size) return damaged(name, "its message is malformed");
  return kParsed.check(*size, body_bytes, name);
}

// A message so regular that its reader would take it for a bomb is stored as it is.
Result<std::string> encode_body(const std::string& message, std::string_view name) {
  const auto encode = [&](Effort effort) {
    return gzip(message, effort).and_then([&](std::string&& body) {
      return kInflated.check(message.size(), body.size(), name)
          .and_then([&] { return check_parsed_size(message, body.size(), name); })
          .map([&] { return std::move(body); });
    });
  };
  Result<std::string> body = encode(Effort::kUsual);
  if (!body) body = encode(Effort::kNone);
  return body;
}

Status decode_body(const Header& header, std::string_view body, std::string_view name,
                   Recording& recording) {
  if (body.size() < header.body_bytes) {
    return fail(ErrorKind::kInvalid, "{} is truncated: it has {} of its {} bytes", name,
                format_count(sizeof header + body.size()),
                format_count(sizeof header + header.body_bytes));
  }
  if (body.size() > header.body_bytes) return damaged(name, "other bytes follow its end");
  if (checksum(body) != header.body_checksum) {
    return damaged(name, "its contents do not match their checksum");
  }
  const auto message = gunzip(body, header.message_bytes);
  if (!message || message->size() != header.message_bytes) {
    return damaged(name, "it does not inflate to the size that it states");
  }
  if (Status fits = check_parsed_size(*message, body.size(), name); !fits) return fits;

  const google::protobuf::LogSilencer quiet;  // the parser reports invalid UTF-8 on stderr
  if (!recording.ParseFromString(*message)) return damaged(name, "its message is malformed");
  if (recording.format_version() != header.version) {
    return damaged(name, "it states two different format versions");
  }
  if (const Status valid = validate(recording); !valid) return damaged(name, valid.error().message);
  make_printable(recording);
  derive_allocator_kinds(recording);
  return {};
}

// Fewer than `count` bytes only at the end of the file.
Result<std::string> read_up_to(int fd, size_t count, std::string_view name) {
  constexpr size_t kChunkBytes = size_t{1} << 20;
  std::string bytes;
  while (bytes.size() < count) {
    const size_t filled = bytes.size();
    bytes.resize(std::min(count, filled + kChunkBytes));
    const ssize_t received = read(fd, bytes.data() + filled, bytes.size() - filled);
    if (received < 0 && errno != EINTR) return fail_errno("cannot read {}", name);
    bytes.resize(filled + static_cast<size_t>(std::max<ssize_t>(received, 0)));
    if (received == 0) break;
  }
  return bytes;
}

Status read_into(const std::string& path, Recording& recording) {
  const std::string shown = printable(path);
  const UniqueFd fd(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOCTTY));
  if (!fd) return fail_errno("cannot read {}", shown);
  // The header comes first, so that a core file or /dev/zero is refused without being read.
  const auto start = read_up_to(fd.get(), sizeof(Header), shown);
  if (!start) return fail(start.error());
  const auto header = decode_header(*start, shown);
  if (!header) return fail(header.error());
  const auto body = read_up_to(fd.get(), size_t{header->body_bytes} + 1, shown);
  if (!body) return fail(body.error());
  return decode_body(*header, *body, shown, recording);
}

constexpr std::align_val_t kHugePage{size_t{2} << 20};

// Faults on small pages would take longer than the parsing. Refused advice does no harm.
void* allocate_arena_block(size_t bytes) {
  void* block = ::operator new(bytes, kHugePage);
  madvise(block, bytes, MADV_HUGEPAGE);
  return block;
}

}  // namespace

Result<std::string> encode_recording(const Recording& recording) {
  constexpr std::string_view kName = "the recording";
  if (const Status valid = validate(recording); !valid) {
    return damaged(kName, valid.error().message);
  }
  if (recording.ByteSizeLong() > kMaxMessageBytes) {
    return too_large(kName, "inflates to", kMaxMessageBytes);
  }
  if (recording.format_version() != kFormatVersion || !is_printable(recording)) {
    Recording sanitized = recording;
    sanitized.set_format_version(kFormatVersion);
    make_printable(sanitized);
    return encode_recording(sanitized);
  }
  const std::string message = recording.SerializeAsString();
  const auto body = encode_body(message, kName);
  if (!body) return fail(body.error());
  if (body->size() > kMaxFileBytes - sizeof(Header)) {
    return too_large(kName, "holds", kMaxFileBytes);
  }

  Header header{.version = kFormatVersion,
                .body_bytes = static_cast<uint32_t>(body->size()),
                .message_bytes = static_cast<uint32_t>(message.size()),
                .body_checksum = checksum(*body)};
  kMagic.copy(header.magic, sizeof header.magic);
  header.header_checksum = checksum_of(header);
  return std::string(bytes_of(header)) + *body;
}

Result<Recording> decode_recording(std::string_view bytes, std::string_view name) {
  const std::string shown = printable(name);
  const auto header = decode_header(bytes, shown);
  if (!header) return fail(header.error());
  Recording recording;
  return decode_body(*header, bytes.substr(sizeof(Header)), shown, recording).map([&] {
    return std::move(recording);
  });
}

Result<Recording> read_recording(const std::string& path) {
  Recording recording;
  return read_into(path, recording).map([&] { return std::move(recording); });
}

google::protobuf::ArenaOptions recording_arena_options() {
  google::protobuf::ArenaOptions options;
  options.start_block_size = size_t{64} << 10;
  options.max_block_size = size_t{16} << 20;
  options.block_alloc = allocate_arena_block;
  options.block_dealloc = [](void* block, size_t) { ::operator delete(block, kHugePage); };
  return options;
}

Result<const Recording*> read_recording(const std::string& path, google::protobuf::Arena& arena) {
  auto* recording = google::protobuf::Arena::CreateMessage<Recording>(&arena);
  return read_into(path, *recording).map([&]() -> const Recording* { return recording; });
}

}  // namespace alloctrace::proto
