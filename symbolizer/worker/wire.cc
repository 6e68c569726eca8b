#include "symbolizer/worker/wire.h"

#include <algorithm>
#include <cstring>
#include <set>

#include "base/text.h"
#include "proto/worker.pb.h"
#include "symbolizer/elf/elf_limits.h"

namespace alloctrace::symbolizer {
namespace {

namespace wire = proto::worker;

constexpr size_t kMaxTextBytes = 4096;

Failure malformed(std::string_view what) {
  return fail(ErrorKind::kInvalid, "the ELF worker sent {}", what);
}

std::string safe_text(std::string_view text) { return printable(text.substr(0, kMaxTextBytes)); }

// Summaries and layouts both start with a build ID and segments.
template <class Source, class Wire>
void encode_identity(const Source& source, Wire& message) {
  message.set_build_id(source.build_id);
  for (const Segment& segment : source.segments) {
    wire::Segment& out = *message.add_segments();
    out.set_offset(segment.offset.value);
    out.set_address(segment.address.value);
    out.set_file_bytes(segment.file_bytes);
    out.set_memory_bytes(segment.memory_bytes);
    out.set_flags(segment.flags);
  }
}

template <class Wire, class Target>
bool decode_identity(const Wire& message, Target& target) {
  target.build_id = message.build_id();
  if (target.build_id.size() > 2 * kMaxBuildIdBytes || message.segments().empty() ||
      static_cast<size_t>(message.segments_size()) > kMaxProgramHeaders ||
      target.build_id.find_first_not_of("0123456789abcdef") != std::string::npos) {
    return false;
  }
  for (const wire::Segment& in : message.segments()) {
    target.segments.push_back(
        {{in.offset()}, {in.address()}, in.file_bytes(), in.memory_bytes(), in.flags()});
  }
  return std::ranges::all_of(target.segments, is_plausible);
}

bool lies_in_code(const Function& function, const std::vector<Segment>& segments) {
  const auto is_code = [&](FileOffset at) { return to_elf_address(segments, at).has_value(); };
  return is_code(function.entry) && is_code(function.probe) && function.entry <= function.probe &&
         std::ranges::all_of(function.returns, is_code) &&
         std::ranges::all_of(function.tail_calls, is_code);
}

void encode_prologue(const Prologue& prologue, wire::Prologue& out) {
  out.set_start(prologue.start.value);
  out.set_code(prologue.code);
  out.set_kept_bytes(prologue.kept_bytes);
  out.set_kept_stack_growth(prologue.kept_stack_growth);
  for (const MovedInstruction& instruction : prologue.moved) {
    wire::MovedInstruction& moved = *out.add_moved();
    moved.set_offset(instruction.offset);
    moved.set_code(instruction.code);
    moved.set_link_at(instruction.link_at);
    moved.set_link_target(instruction.link_target);
    if (instruction.stack_growth) moved.set_stack_growth(*instruction.stack_growth);
    if (instruction.saved_register) moved.set_saved_register(*instruction.saved_register);
  }
}

// Nothing for one that does not fit its limits, which is then never hooked.
std::optional<Prologue> decode_prologue(const wire::Prologue& in,
                                        const std::vector<Segment>& segments) {
  Prologue prologue{
      {in.start()}, in.code(), static_cast<uint8_t>(in.kept_bytes()), in.kept_stack_growth()};
  size_t moved_bytes = 0;
  for (const wire::MovedInstruction& moved : in.moved()) {
    moved_bytes += moved.code().size();
    if (moved.code().empty() || moved_bytes > kMaxMovedBytes ||
        (moved.link_at() != 0 && moved.link_at() + sizeof(int32_t) > moved.code().size())) {
      return std::nullopt;
    }
    prologue.moved.push_back(
        {static_cast<uint8_t>(moved.offset()), moved.code(), static_cast<uint8_t>(moved.link_at()),
         moved.link_target(),
         moved.has_stack_growth() ? std::optional(moved.stack_growth()) : std::nullopt,
         moved.has_saved_register() ? std::optional(static_cast<uint8_t>(moved.saved_register()))
                                    : std::nullopt});
  }
  const bool fits = prologue.kept_bytes + kJumpBytes <= prologue.code.size() &&
                    prologue.code.size() <= kMaxPrologueBytes &&
                    to_elf_address(segments, prologue.start);
  return fits ? std::optional(prologue) : std::nullopt;
}

void encode_probe(const UsdtProbe& probe, wire::UsdtProbe& out) {
  out.set_provider(probe.provider);
  out.set_name(probe.name);
  out.set_offset(probe.offset.value);
  out.set_semaphore(probe.semaphore.value);
  out.set_problem(probe.problem);
  for (const usdt_argument& argument : probe.arguments) {
    wire::UsdtArgument& form = *out.add_arguments();
    form.set_displacement(argument.displacement);
    form.set_base(argument.base);
    form.set_index(argument.index);
    form.set_scale(argument.scale);
    form.set_shift(argument.shift);
    form.set_bytes(argument.bytes);
    form.set_flags(argument.flags);
  }
}

// BPF reads the kernel's memory by a register's number.
std::optional<UsdtProbe> decode_probe(const wire::UsdtProbe& in,
                                      const std::vector<Segment>& segments) {
  UsdtProbe probe{
      safe_text(in.provider()), safe_text(in.name()), {in.offset()}, {in.semaphore()}, {},
      safe_text(in.problem())};
  for (const wire::UsdtArgument& form : in.arguments()) {
    if (std::max(form.base(), form.index()) > USDT_REGISTERS ||
        std::max({form.scale(), form.shift(), form.bytes()}) > 8 ||
        probe.arguments.size() == kMaxUsdtArguments) {
      return std::nullopt;
    }
    const auto byte = [](uint32_t value) { return static_cast<uint8_t>(value); };
    probe.arguments.push_back({form.displacement(), byte(form.base()), byte(form.index()),
                               byte(form.scale()), byte(form.shift()), byte(form.bytes()),
                               byte(form.flags())});
  }
  if (!probe.arguments.empty() && !to_elf_address(segments, probe.offset)) return std::nullopt;
  return probe;
}

}  // namespace

std::string encode(const InspectRequest& request) {
  wire::InspectRequest message;
  for (const std::string& name : request.functions) message.add_functions(name);
  for (const std::string& name : request.markers) message.add_markers(name);
  for (const std::string& name : request.providers) message.add_providers(name);
  for (const std::string& name : request.traced) message.add_traced(name);
  return message.SerializeAsString();
}

Result<InspectRequest> decode_inspect_request(const std::string& body) {
  wire::InspectRequest message;
  if (!message.ParseFromString(body)) return fail(ErrorKind::kInvalid, "a malformed request");
  return InspectRequest{{message.functions().begin(), message.functions().end()},
                        {message.markers().begin(), message.markers().end()},
                        {message.providers().begin(), message.providers().end()},
                        {message.traced().begin(), message.traced().end()}};
}

std::string encode(const ElfSummary& summary) {
  wire::Summary message;
  encode_identity(summary, message);
  message.set_soname(summary.soname);
  message.set_is_64_bit(summary.is_64_bit);
  message.set_is_go(summary.is_go);
  message.set_has_interpreter(summary.has_interpreter);
  message.set_needs_ptrace(summary.needs_ptrace);
  for (const Function& function : summary.functions) {
    wire::Function& out = *message.add_functions();
    out.set_name(function.name);
    out.set_entry(function.entry.value);
    out.set_probe(function.probe.value);
    for (const FileOffset offset : function.returns) out.add_returns(offset.value);
    for (const FileOffset offset : function.tail_calls) out.add_tail_calls(offset.value);
    out.set_has_unfollowed_exit(function.has_unfollowed_exit);
    out.set_probe_is_on_call(function.probe_is_on_call);
    if (function.prologue) encode_prologue(*function.prologue, *out.mutable_prologue());
    out.set_only_forwards(function.only_forwards);
    out.set_calls_listed(function.calls_listed);
    for (const std::string& name : function.reaches) out.add_reaches(name);
  }
  for (const std::string& name : summary.markers) message.add_markers(name);
  for (const UsdtProbe& probe : summary.usdt_probes)
    encode_probe(probe, *message.add_usdt_probes());
  return message.SerializeAsString();
}

Result<ElfSummary> decode_summary(const std::string& body, const InspectRequest& request) {
  wire::Summary message;
  ElfSummary summary;
  if (!message.ParseFromString(body) || !decode_identity(message, summary)) {
    return malformed("a malformed summary");
  }
  summary.soname = safe_text(message.soname());
  summary.is_64_bit = message.is_64_bit();
  summary.is_go = message.is_go();
  summary.has_interpreter = message.has_interpreter();
  summary.needs_ptrace = message.needs_ptrace();

  std::set<std::string_view> wanted;
  if (!message.functions().empty()) wanted = {request.functions.begin(), request.functions.end()};
  for (const wire::Function& in : message.functions()) {
    if (wanted.erase(in.name()) == 0) return malformed("a function that was not asked for");
    Function function{in.name(), {in.entry()}, {in.probe()}, {}, {}, in.has_unfollowed_exit()};
    function.probe_is_on_call = in.probe_is_on_call();
    function.prologue = decode_prologue(in.prologue(), summary.segments);
    function.only_forwards = in.only_forwards();
    function.calls_listed = in.calls_listed();
    function.reaches.assign(in.reaches().begin(), in.reaches().end());
    for (const uint64_t offset : in.returns()) function.returns.push_back({offset});
    for (const uint64_t offset : in.tail_calls()) function.tail_calls.push_back({offset});
    if (!lies_in_code(function, summary.segments)) return malformed("a probe outside the code");
    summary.functions.push_back(std::move(function));
  }
  wanted = {request.markers.begin(), request.markers.end()};
  for (const std::string& name : message.markers()) {
    if (wanted.erase(name) == 0) return malformed("a marker that was not asked for");
    summary.markers.push_back(name);
  }
  for (const wire::UsdtProbe& in : message.usdt_probes()) {
    auto probe = decode_probe(in, summary.segments);
    if (!probe || summary.usdt_probes.size() == kMaxUsdtProbes)
      return malformed("a malformed USDT probe");
    summary.usdt_probes.push_back(std::move(*probe));
  }
  return summary;
}

std::string encode(const ElfLayout& layout) {
  wire::Layout message;
  encode_identity(layout, message);
  message.set_is_fixed(layout.is_fixed);
  message.set_dwfl_start(layout.dwfl_start.value);
  message.set_dwfl_end(layout.dwfl_end.value);
  for (const LoadedSection& section : layout.sections) {
    wire::Section& out = *message.add_sections();
    out.set_name(section.name);
    out.set_address(section.address.value);
    out.set_bytes(section.bytes);
    out.set_is_in_file(section.is_in_file);
    out.set_offset(section.offset.value);
  }
  return message.SerializeAsString();
}

Result<ElfLayout> decode_layout(const std::string& body) {
  wire::Layout message;
  ElfLayout layout;
  if (!message.ParseFromString(body) || !decode_identity(message, layout) ||
      message.dwfl_start() > message.dwfl_end()) {
    return malformed("a malformed layout");
  }
  layout.is_fixed = message.is_fixed();
  layout.dwfl_start = {message.dwfl_start()};
  layout.dwfl_end = {message.dwfl_end()};
  for (const wire::Section& in : message.sections()) {
    layout.sections.push_back(
        {safe_text(in.name()), {in.address()}, in.bytes(), in.is_in_file(), {in.offset()}});
  }
  return layout;
}

std::string encode(const std::vector<unwind_row>& rows) {
  if (rows.empty()) return {};
  return {reinterpret_cast<const char*>(rows.data()), rows.size() * sizeof(unwind_row)};
}

Result<std::vector<unwind_row>> decode_unwind_table(const std::string& body) {
  if (body.size() % sizeof(unwind_row) != 0) return malformed("a part of an unwind row");
  std::vector<unwind_row> rows(body.size() / sizeof(unwind_row));
  if (rows.empty()) return rows;
  std::memcpy(rows.data(), body.data(), body.size());
  for (size_t i = 0; i < rows.size(); ++i) {
    if (rows[i].rule.kind > UNWIND_UNSUPPORTED || rows[i].rule.inferred > 1 ||
        (i > 0 && rows[i].file_offset <= rows[i - 1].file_offset)) {
      return malformed("a malformed unwind table");
    }
  }
  if (rows.back().rule.kind != UNWIND_NONE) return malformed("an unwind table without an end");
  return rows;
}

std::string encode(const Error& error) {
  wire::Failure message;
  message.set_kind(static_cast<uint32_t>(error.kind));
  message.set_message(error.message);
  return message.SerializeAsString();
}

Error decode_error(const std::string& body) {
  wire::Failure message;
  if (!message.ParseFromString(body) ||
      message.kind() > static_cast<uint32_t>(ErrorKind::kSystem)) {
    return malformed("a malformed error").value();
  }
  return {static_cast<ErrorKind>(message.kind()), safe_text(message.message())};
}

}  // namespace alloctrace::symbolizer
