#include "engine/options.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include <set>

#include "base/text.h"

namespace alloctrace::engine {
namespace {

constexpr size_t kMaxPoolBytes = 8192;

std::string lower_case(absl::string_view text) {
  return absl::AsciiStrToLower(absl::StripAsciiWhitespace(text));
}

Status set_pool_field(Pool& pool, const std::string& key, const std::string& value) {
  if (key == "alloc" || key == "free") {
    (key == "alloc" ? pool.alloc_function : pool.free_function) = value;
    if (!value.empty()) return {};
    return fail(ErrorKind::kInvalid, "{}= needs a function's name", key);
  }
  uint8_t* argument = key == "size"      ? &pool.size_argument
                      : key == "count"   ? &pool.count_argument
                      : key == "pointer" ? &pool.pointer_argument
                                         : nullptr;
  if (argument == nullptr) return fail(ErrorKind::kInvalid, "'{}' is not a key", printable(key));
  if (value.size() != 1 || value[0] < '1' || value[0] > '6') {
    return fail(ErrorKind::kInvalid, "{}= needs an argument's number, from 1 to 6", key);
  }
  *argument = static_cast<uint8_t>(value[0] - '0');
  return {};
}

Result<Pool> parse_pool_fields(absl::string_view text) {
  Pool pool;
  std::set<std::string> seen;
  for (const absl::string_view field : absl::StrSplit(text, ',', absl::SkipWhitespace())) {
    const std::pair<std::string, std::string> pair = absl::StrSplit(field, absl::MaxSplits('=', 1));
    const std::string key = lower_case(pair.first);
    const Status set =
        set_pool_field(pool, key, std::string(absl::StripAsciiWhitespace(pair.second)));
    if (!set) return fail(set.error());
    if (!seen.insert(key).second) return fail(ErrorKind::kInvalid, "{}= is given twice", key);
  }
  if (pool.alloc_function.empty()) return fail(ErrorKind::kInvalid, "alloc= is missing");
  if (pool.alloc_function == pool.free_function) {
    return fail(ErrorKind::kInvalid, "alloc= and free= name the same function");
  }
  return pool;
}

}  // namespace

Result<MappingSource> parse_mapping_source(std::string_view text) {
  const std::string name = lower_case({text.data(), text.size()});
  if (name == "syscalls") return MappingSource::kSyscalls;
  if (name == "libc") return MappingSource::kLibc;
  return fail(ErrorKind::kInvalid, "'{}' is not a mapping source; choose syscalls or libc",
              printable(text));
}

Result<HeapSourceChoice> parse_heap_source(std::string_view text) {
  const std::string name = lower_case({text.data(), text.size()});
  if (name == "auto") return HeapSourceChoice::kAuto;
  if (name == "in-process") return HeapSourceChoice::kInProcess;
  if (name == "probes") return HeapSourceChoice::kProbes;
  return fail(ErrorKind::kInvalid, "'{}' is not a heap source; choose auto, in-process or probes",
              printable(text));
}

Result<double> parse_max_slowdown(std::string_view text) {
  constexpr double kMost = 1000;
  const std::string word = lower_case(absl::string_view(text.data(), text.size()));
  if (word == "none") return 0;
  double factor = 0;
  if (absl::SimpleAtod(absl::StripSuffix(word, "x"), &factor) && factor > 1 && factor <= kMost)
    return factor;
  return fail(ErrorKind::kInvalid,
              "'{}' is not a slowdown; give a factor above 1 and up to {}, such as 5x, or none",
              printable(text), kMost);
}

std::optional<double> slowdown_limit(std::optional<double> asked, HeapSourceChoice source) {
  const double limit =
      asked.value_or(source == HeapSourceChoice::kProbes ? 0 : kDefaultMaxSlowdown);
  return limit != 0 ? std::optional(limit) : std::nullopt;
}

Result<Pool> parse_pool(std::string_view text) {
  if (text.size() > kMaxPoolBytes) {
    return fail(ErrorKind::kLimit, "a pool's description is limited to {} bytes", kMaxPoolBytes);
  }
  auto pool = parse_pool_fields({text.data(), text.size()});
  if (pool) return pool;
  return fail(ErrorKind::kInvalid,
              "pool '{}': {}; write it like alloc=pool_alloc,size=2,free=pool_free,pointer=2",
              printable(text), pool.error().message);
}

}  // namespace alloctrace::engine
