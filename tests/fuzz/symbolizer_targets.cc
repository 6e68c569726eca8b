#include <algorithm>
#include <bit>
#include <string>
#include <vector>

#include "base/text.h"
#include "proto/naming.pb.h"
#include "symbolizer/elf/inspect.h"
#include "symbolizer/elf/usdt_operand.h"
#include "symbolizer/names/line_table.h"
#include "symbolizer/names/name_text.h"
#include "symbolizer/names/serve_naming.h"
#include "symbolizer/unwind/unwind_table.h"
#include "symbolizer/worker/wire.h"
#include "tests/fuzz/target.h"

namespace alloctrace::fuzz {
namespace {

// Where the seeds have their code.
std::vector<uint64_t> code_addresses() {
  std::vector<uint64_t> addresses;
  for (uint64_t address = 0x200; address < 0x1400; address += 23) addresses.push_back(address);
  return addresses;
}

// Headers, symbols, USDT notes, unwind tables, and the instructions that probes are placed on.
void fuzz_elf(std::string_view input) {
  const auto file = symbolizer::ElfFile::open(memory_file(input).get());
  if (!file) return;
  const symbolizer::InspectRequest request{
      .functions = {"main", "large", "catches", "versioned", "tests_first", "tail_calls",
                    "case_loops_to_prefix", "jumps_to_other_file", "jumps_through_own_plt"},
      .markers = {"is_data"},
      .providers = {"otel_memory"}};
  const auto summary =
      symbolizer::decode_summary(symbolizer::encode(inspect_file(*file, request)), request);
  require(summary.has_value(), summary ? "" : summary.error().message);
  if (const auto rows = symbolizer::compile_unwind_table(*file)) {
    require(symbolizer::decode_unwind_table(symbolizer::encode(*rows)).has_value(),
            "the worker's parent accepts the table");
  }
}

void fuzz_usdt_operand(std::string_view input) {
  symbolizer::OperandScope scope;
  scope.symbol = [](std::string_view name) { return std::optional<uint64_t>(name.size()); };
  scope.tls_bytes = 64;
  const auto argument = symbolizer::parse_usdt_argument(input, scope);
  if (!argument) return;
  require(std::max(argument->base, argument->index) <= USDT_REGISTERS, "a register exists");
  require(std::has_single_bit(argument->bytes) && argument->bytes <= 8, "a size is a register's");
}

void name_addresses(proto::NamingRequest::Task task, std::string_view module,
                    std::string_view debug_file) {
  proto::NamingRequest request;
  request.set_task(task);
  for (const uint64_t address : code_addresses()) request.add_addresses(address);
  const UniqueFd file = memory_file(module);
  // Each search for a debug file finds the same one.
  const auto parent = [&](std::string_view serialized) {
    proto::FileQuery query;
    query.ParseFromString(std::string(serialized));
    return query.attempt() == 0 && !debug_file.empty() ? memory_file(debug_file) : UniqueFd();
  };
  const auto bytes = symbolizer::serve_naming(request.SerializeAsString(), file.get(), parent);
  proto::NamingReply reply;
  require(bytes && reply.ParseFromString(*bytes), "there is a reply");
  require(reply.depths_size() == request.addresses_size(), "each address is answered");
  for (const std::string& text : reply.strings()) {
    require(text.size() <= symbolizer::names::kMaxNameBytes && printable(text) == text,
            "a name is printable and of bounded length");
  }
}

// Symbols, DWARF, split DWARF and Go's table. A second ELF file in the input is the debug file.
void fuzz_names(std::string_view input) {
  const size_t second = std::min(input.find(ELFMAG, 1), input.size());
  name_addresses(proto::NamingRequest::TASK_NAME_ELF, input.substr(0, second),
                 input.substr(second));
}

void fuzz_perf_map(std::string_view input) {
  name_addresses(proto::NamingRequest::TASK_NAME_GENERATED_CODE, input, {});
}

void fuzz_line_table(std::string_view input) {
  symbolizer::names::RangeIndex code;
  code.add({1, UINT64_MAX}, 0);
  code.seal();
  symbolizer::names::LineTable table({input, input, input}, 0, "/src", code);
  for (const uint64_t address : code_addresses()) {
    const auto* row = table.find(address);
    if (row == nullptr) continue;
    require(row->address <= address, "a row begins at or before its address");
    table.path(row->file);
  }
}

const Target kElf("elf", fuzz_elf);
const Target kUsdtOperand("usdt_operand", fuzz_usdt_operand);
const Target kNames("names", fuzz_names);
const Target kPerfMap("perf_map", fuzz_perf_map);
const Target kLineTable("line_table", fuzz_line_table);

}  // namespace
}  // namespace alloctrace::fuzz
