#include "symbolizer/names/perf_map.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <optional>
#include <string_view>

#include "symbolizer/names/name_text.h"

namespace alloctrace::symbolizer::names {
namespace {

constexpr std::string_view kBlank = " \t\r";
constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";

constexpr size_t kMaxLineBytes = size_t{1} << 20;
// Enough for two numbers and a name that will be marked as cut.
constexpr size_t kKeptLineBytes = kMaxNameBytes + 128;

// When the line is full, its end gives way to a hash, so that every byte still tells names apart.
void extend_line(std::string& line, std::string_view more) {
  while (more.size() > kMaxLineBytes - line.size()) {
    const size_t room = kMaxLineBytes - line.size();
    line += more.substr(0, room);
    more.remove_prefix(room);
    const size_t hash =
        std::hash<std::string_view>()(std::string_view(line).substr(kKeptLineBytes));
    line.resize(kKeptLineBytes);
    line += std::to_string(hash);
  }
  line += more;
}

void skip_blanks(std::string_view& text) {
  text.remove_prefix(std::min(text.find_first_not_of(kBlank), text.size()));
}

std::optional<uint64_t> take_number(std::string_view& text) {
  skip_blanks(text);
  if (text.starts_with("0x") || text.starts_with("0X")) text.remove_prefix(2);
  uint64_t value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value, 16);
  text.remove_prefix(end - text.begin());
  if (error != std::errc() || text.empty() || kBlank.find(text[0]) == std::string_view::npos) {
    return std::nullopt;
  }
  return value;
}

void apply_line(std::string_view line, std::span<const uint64_t> addresses, PerfMapNames& found) {
  if (line.starts_with(kByteOrderMark)) line.remove_prefix(kByteOrderMark.size());
  const auto start = take_number(line);
  if (!start) return;
  const auto size = take_number(line);
  skip_blanks(line);
  if (!size || line.empty() || *size > UINT64_MAX - *start) return;
  found.has_entries = true;

  std::shared_ptr<const std::string> name;
  for (auto it = std::ranges::lower_bound(addresses, *start);
       it != addresses.end() && *it - *start < *size; ++it) {
    if (!name) {
      name = std::make_shared<std::string>(
          name_text(line.substr(0, line.find_last_not_of(kBlank) + 1)));
    }
    found.names[it - addresses.begin()] = name;
  }
}

}  // namespace

Result<PerfMapNames> read_perf_map(int fd, std::span<const uint64_t> addresses) {
  struct stat info {};
  if (fstat(fd, &info) != 0) return fail_errno("cannot read the perf map");
  if (!S_ISREG(info.st_mode)) return fail(ErrorKind::kInvalid, "the perf map is not a file");
  const auto size = static_cast<uint64_t>(info.st_size);

  PerfMapNames found;
  found.names.resize(addresses.size());
  found.was_cut = size > kMaxPerfMapBytes;
  std::string line = found.was_cut ? "#" : "";  // the end of a line must not pass for a whole one
  std::string buffer(size_t{1} << 18, '\0');
  for (uint64_t offset = found.was_cut ? size - kMaxPerfMapBytes : 0; offset < size;) {
    const ssize_t count = pread(fd, buffer.data(), buffer.size(), static_cast<off_t>(offset));
    if (count < 0) return fail_errno("cannot read the perf map");
    if (count == 0) break;
    offset += count;
    for (std::string_view rest(buffer.data(), count);;) {
      const size_t end = rest.find('\n');
      extend_line(line, rest.substr(0, end));
      if (end == std::string_view::npos) break;
      apply_line(line, addresses, found);
      line.clear();
      rest.remove_prefix(end + 1);
    }
  }
  apply_line(line, addresses, found);
  return found;
}

}  // namespace alloctrace::symbolizer::names
