#include "report/pprof/profile_writer.h"

#include <google/protobuf/io/coded_stream.h>

#include <algorithm>
#include <array>

namespace alloctrace::report {
namespace {

namespace pprof = proto::pprof;

void append_varints(std::string& out, const auto& numbers) {
  constexpr size_t kMaxVarintBytes = 10;
  const size_t used = out.size();
  out.resize(used + kMaxVarintBytes * numbers.size());
  auto* const start = reinterpret_cast<uint8_t*>(out.data());
  uint8_t* end = start + used;
  for (const auto number : numbers) {
    end = google::protobuf::io::CodedOutputStream::WriteVarint64ToArray(number, end);
  }
  out.resize(end - start);
}

void append_field(std::string& out, uint64_t number, std::string_view bytes) {
  constexpr uint64_t kLengthDelimited = 2;
  append_varints(out, std::array<uint64_t, 2>{number << 3 | kLengthDelimited, bytes.size()});
  out += bytes;
}

}  // namespace

ProfileWriter::ProfileWriter(const Header& header)
    : profile_(*google::protobuf::Arena::CreateMessage<pprof::Profile>(&arena_)),
      executable_(header.executable) {
  intern("");
  profile_.mutable_period_type()->set_type(intern("space"));
  profile_.mutable_period_type()->set_unit(intern("bytes"));
  profile_.set_period(
      static_cast<int64_t>(std::clamp<uint64_t>(header.period_bytes, 1, INT64_MAX)));
  profile_.set_default_sample_type(intern(header.default_sample_type));
  profile_.set_time_nanos(static_cast<int64_t>(header.time_unix_ns));
  profile_.set_duration_nanos(static_cast<int64_t>(header.duration_ns));
  if (executable_.empty()) return;
  proto::Module program;
  program.set_path(executable_);
  describe(program, *profile_.add_mapping());
}

int64_t ProfileWriter::intern(std::string_view text) {
  const auto entry = strings_.lazy_emplace(text, [&](const auto& construct) {
    const int index = profile_.string_table_size();
    construct(profile_.add_string_table()->assign(text), index);
  });
  return entry->second;
}

void ProfileWriter::add_sample_type(std::string_view name, std::string_view unit) {
  pprof::ValueType& type = *profile_.add_sample_type();
  type.set_type(intern(name));
  type.set_unit(intern(unit));
}

void ProfileWriter::describe(const proto::Module& module, pprof::Mapping& mapping) {
  if (mapping.id() == 0) mapping.set_id(profile_.mapping_size());
  mapping.set_memory_start(pprof_mapping_start(module));
  mapping.set_memory_limit(mapping.memory_start() + kPprofMappingBytes);
  mapping.set_filename(intern(module.path()));
  mapping.set_build_id(intern(module.build_id()));
  // Also when frames are unnamed: pprof would look for names in whatever file has this path.
  mapping.set_has_functions(true);
  const bool dwarf = module.names() == proto::Module::NAMES_DWARF;
  mapping.set_has_filenames(dwarf || module.names() == proto::Module::NAMES_GO_TABLE);
  mapping.set_has_line_numbers(mapping.has_filenames());
  mapping.set_has_inline_frames(dwarf);
}

uint64_t ProfileWriter::add_mapping(const proto::Module& module) {
  uint64_t& id = mappings_[&module];
  if (id != 0) return id;
  const bool is_program = !executable_.empty() && module.path() == executable_;
  if (is_program) executable_.clear();
  pprof::Mapping& mapping = is_program ? *profile_.mutable_mapping(0) : *profile_.add_mapping();
  describe(module, mapping);
  return id = mapping.id();
}

// The system name stays empty, or pprof would shorten the name as if it had demangled it.
uint64_t ProfileWriter::function_of(const DisplayFrame& call) {
  const std::pair key{intern(call.name), intern(call.file)};
  const auto [entry, added] = functions_.try_emplace(key, functions_.size() + 1);
  if (added) {
    pprof::Function& function = *profile_.add_function();
    function.set_id(entry->second);
    function.set_name(key.first);
    function.set_filename(key.second);
  }
  return entry->second;
}

uint64_t ProfileWriter::add_location(const PprofLocation& location) {
  pprof::Location& added = *profile_.add_location();
  added.set_id(profile_.location_size());
  uint64_t start = 0;
  if (location.module != nullptr) {
    added.set_mapping_id(add_mapping(*location.module));
    start = profile_.mapping(static_cast<int>(added.mapping_id() - 1)).memory_start();
  }
  added.set_address(start + location.offset);
  for (const DisplayFrame& call : location.calls) {
    pprof::Line& line = *added.add_line();
    line.set_function_id(function_of(call));
    line.set_line(call.line);
  }
  return added.id();
}

std::string ProfileWriter::encode_labels(std::initializer_list<Label> labels) {
  pprof::Sample sample;
  for (const auto& [key, text] : labels) {
    if (text.empty()) continue;
    pprof::Label& label = *sample.add_label();
    label.set_key(intern(key));
    label.set_str(intern(text));
  }
  return sample.SerializeAsString();
}

// Encoded messages that follow one another read as one, so each sample is encoded at once. A Sample
// message would be slower, because it measures every number before writing it.
void ProfileWriter::add_sample(std::span<const uint64_t> locations, std::span<const int64_t> values,
                               std::string_view labels) {
  const auto append_packed = [&](int field, const auto& numbers) {
    packed_.clear();
    append_varints(packed_, numbers);
    append_field(sample_, field, packed_);
  };
  sample_ = labels;
  append_packed(pprof::Sample::kLocationIdFieldNumber, locations);
  append_packed(pprof::Sample::kValueFieldNumber, values);
  append_field(samples_, pprof::Profile::kSampleFieldNumber, sample_);
}

Result<std::string> ProfileWriter::finish(proto::Effort effort) && {
  if (samples_.size() + profile_.ByteSizeLong() > INT32_MAX) {
    return fail(ErrorKind::kLimit,
                "the profile is larger than the limit of 2 GiB; narrow it with --pid");
  }
  profile_.AppendToString(&samples_);
  return proto::gzip(samples_, effort);
}

}  // namespace alloctrace::report
