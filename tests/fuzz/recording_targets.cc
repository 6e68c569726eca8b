#include <google/protobuf/stubs/logging.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <nlohmann/json.hpp>
#include <string>

#include "analysis/errors/memcheck_output.h"
#include "analysis/leaks/suppressed_stacks.h"
#include "base/text.h"
#include "os/proc_text.h"
#include "proto/gzip.h"
#include "proto/parsed_size.h"
#include "proto/recording_file.h"
#include "proto/validation.h"
#include "report/html/page_template.h"
#include "report/table/views.h"
#include "tests/fuzz/mutate_message.h"
#include "tests/fuzz/target.h"

// With these, the page is its data alone.
const std::string_view alloctrace::report::kPageBeforeData;
const std::string_view alloctrace::report::kPageAfterData;

namespace alloctrace::fuzz {
namespace {

using report::Format;

// An input is these, and then a serialized recording.
struct Choices {
  uint8_t format, view, grouping, flags;
};

// With checksums that hold, as docs/format.md lays it out.
std::string file_around(std::string_view message) {
  const std::string body = *proto::gzip(message, proto::Effort::kNone);
  std::string file = "\211alloctrace\n";
  const auto append = [&](size_t value) { file.append(reinterpret_cast<const char*>(&value), 4); };
  for (const size_t value : {size_t{1}, body.size(), message.size()}) append(value);
  append(proto::checksum(body));
  append(proto::checksum(file));
  return file + body;
}

proto::Recording read_sample(const char* name) {
  auto sample = proto::read_recording(std::string("tests/report/samples/") + name);
  require(sample.has_value(), "the program runs in the root of the source tree");
  return std::move(*sample);
}

report::Options options_of(Choices choices, const proto::Recording& recording) {
  static const proto::Recording other = read_sample("v1-dump.alloctrace");
  const auto has = [&](int bit) { return (choices.flags >> bit & 1) != 0; };
  report::Options options{.format = static_cast<Format>(choices.format % 6),
                          .unit = has(0) ? report::Unit::kCount : report::Unit::kBytes,
                          .lines = has(1),
                          .allocator_frames = has(2),
                          .details = has(3),
                          .columns = has(3) ? 60U : 100U};
  if (choices.view % 16U <= report::kViews.size()) {
    options.view = static_cast<report::View>(choices.view % 16);
  }
  if (choices.grouping % 16U < report::kGroupingNames.size()) {
    options.grouping = static_cast<report::Grouping>(choices.grouping % 16);
  }
  if (has(4)) options.top = 2;
  if (has(5) && has(6)) options.base = has(7) ? &recording : &other;
  if (has(5) && !has(6)) options.ignore = "lose|fill";
  if (has(7) && !recording.processes().empty())
    options.selection.pid = recording.processes(0).pid();
  return options;
}

void fuzz_recording(std::string_view input) {
  Choices choices{};
  if (input.size() < sizeof choices) return;
  std::memcpy(&choices, input.data(), sizeof choices);
  input.remove_prefix(sizeof choices);
  proto::parsed_size(input, proto::kMaxParsedBytes);
  const auto recording = proto::decode_recording(file_around(input), "input");
  if (!recording) return;

  const report::Options options = options_of(choices, *recording);
  const auto rendered = report::render_with_warnings(*recording, options);
  if (!rendered || options.format == Format::kPprof) return;
  for (std::string_view rest = rendered->content; !rest.empty();) {
    const std::string_view line = os::take_until(rest, '\n');
    require(printable(line) == line, "a report is printable");
  }
  if (options.format == Format::kJson || options.format == Format::kHtml) {
    require(nlohmann::json::accept(rendered->content), "the data is JSON");
  }
  if (options.format == Format::kHtml) {
    require(rendered->content.find('<') == std::string::npos, "a name cannot end an element");
  }
}

size_t mutate_recording(uint8_t* data, size_t size, size_t max_size, unsigned seed) {
  const google::protobuf::LogSilencer quiet;
  proto::Recording recording;
  if (size < sizeof(Choices) || seed % 16 == 0 ||
      !recording.ParseFromArray(data + sizeof(Choices), static_cast<int>(size - sizeof(Choices)))) {
    return LLVMFuzzerMutate(data, size, max_size);
  }
  std::mt19937 random(seed);
  data[random() % sizeof(Choices)] = static_cast<uint8_t>(random());
  MessageMutator mutator(seed);
  for (unsigned count = 1 + random() % 4; count > 0; --count) mutator.mutate(recording);
  const std::string message = recording.SerializeAsString();
  if (sizeof(Choices) + message.size() > max_size) return size;
  std::ranges::copy(message, data + sizeof(Choices));
  return sizeof(Choices) + message.size();
}

void fuzz_suppressions(std::string_view input) {
  static const proto::Recording recording = read_sample("v1-run.alloctrace");
  leaks::Suppressions suppressions;
  if (const Status parsed = parse_suppressions(input, "input", suppressions); !parsed) {
    require(printable(parsed.error().message) == parsed.error().message, "an error is printable");
    return;
  }
  leaks::SuppressedStacks stacks(suppressions, recording);
  for (int stack = 0; stack < recording.stacks_size(); ++stack) {
    stacks.suppresses(stack, leaks::LeakClass::kDefinite);
  }
}

void fuzz_memcheck(std::string_view input) {
  proto::Recording recording;
  recording.set_format_version(proto::kFormatVersion);
  errors::MemcheckOutput(recording).add_image(1, input);
  require(proto::is_printable(recording), "memcheck's words are printable");
  require(report::render(recording, {}).has_value(), "the recording is valid");
}

const Target kMemcheck("memcheck", fuzz_memcheck);
const Target kRecording("recording", fuzz_recording, mutate_recording);
const Target kSuppressions("suppressions", fuzz_suppressions);

}  // namespace
}  // namespace alloctrace::fuzz
