// Turns a table into the samples of a profile.
#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <array>

#include "report/formats.h"
#include "report/pprof/profile_writer.h"
#include "report/warnings.h"

namespace alloctrace::report {
namespace {

// One sample type.
struct Column {
  const Table* table;
  Unit unit;
};

std::string type_name(View view, Unit unit) {
  const std::string_view stem = view == View::kLive        ? "inuse"
                                : view == View::kAllocated ? "alloc"
                                                           : info(view).name;
  return fmt::format("{}_{}", stem, unit == Unit::kBytes ? "space" : "objects");
}

std::string unit_name(View view, Unit unit, const Scale& scale) {
  if (view != View::kSpacetime) return unit == Unit::kBytes ? "bytes" : "count";
  constexpr std::array kPrefixes{"nano", "micro", "milli", "", "kilo", "mega", "giga", "tera"};
  return fmt::format("{}_{}seconds", unit == Unit::kBytes ? "byte" : "block",
                     kPrefixes.at(static_cast<size_t>(scale.exponent + 9) / 3));
}

ProfileWriter::Header header_of(const Table& table) {
  const proto::Recording& recording = table.recording;
  // Parca takes a profile that has a duration for the change over it, which a dump is not.
  const bool is_dump = recording.origin() == proto::Recording::ORIGIN_AGENT;
  const Processes& processes = table.processes;
  return {
      .executable =
          processes.empty() ? "" : last_image(processes, processes[0]->pid())->executable(),
      .default_sample_type = type_name(table.view, table.unit),
      .period_bytes = std::max(recording.sample_bytes(), heap_sample_bytes(recording, processes)),
      .time_unix_ns = recording.start_unix_ns() + (is_dump ? recording.duration_ns() : 0),
      .duration_ns = is_dump ? 0 : recording.duration_ns()};
}

// One stack of one process.
struct Sample {
  const Part* part;
  bool of_base;
  std::array<int64_t, 4> values{};  // by column
};

std::vector<Sample> samples_of(std::span<const Column> columns, ProfileWriter& writer) {
  std::vector<Sample> samples;
  absl::flat_hash_map<const proto::Usage*, size_t> known;
  for (size_t column = 0; column < columns.size(); ++column) {
    const Table& table = *columns[column].table;
    const Unit unit = columns[column].unit;
    const Scale scale = choose_scale(table, unit);
    writer.add_sample_type(type_name(table.view, unit), unit_name(table.view, unit, scale));
    const auto add = [&](const std::vector<Part>& parts, int64_t sign) {
      // Rounding the running sum makes the parts add up to the row's value.
      Sum sum = 0;
      for (const Part& part : parts) {
        const auto [entry, added] = known.try_emplace(part.usage, samples.size());
        if (added) samples.push_back({&part, sign < 0 && table.base != nullptr});
        const Sum before = scale.apply(sum);
        sum += part.figures.in(unit);
        samples[entry->second].values.at(column) +=
            sign * static_cast<int64_t>(scale.apply(sum) - before);
      }
    };
    for (const Row& row : table.rows) {
      add(row.parts, 1);
      add(row.base_parts, -1);
    }
  }
  return samples;
}

void write_samples(const Table& table, std::span<const Column> columns, ProfileWriter& writer) {
  const DisplayStacks& stacks = table.stacks;
  const std::string stale = stale_root(table);
  std::vector<uint64_t> location_ids(stacks.frame_count());  // by display frame
  uint64_t truncated_id = 0;
  uint64_t stale_id = 0;
  const auto marker = [&](std::string_view name, uint64_t& id) {
    if (id == 0)
      id = writer.add_location({.offset = pprof_offset(name), .calls = {{.name = name}}});
    return id;
  };
  absl::flat_hash_map<std::pair<const proto::Process*, bool>, std::string> labels_of;
  std::vector<uint64_t> locations;
  for (const Sample& sample : samples_of(columns, writer)) {
    const DisplayStack stack = stacks.stack(sample.part->stack);
    locations.clear();
    for_each_location(stacks, stack, [&](uint32_t first) {
      uint64_t& id = location_ids[first];
      if (id == 0) id = writer.add_location(pprof_location(stacks, first));
      locations.push_back(id);
    });
    if (stack.truncated) locations.push_back(marker(kTruncated, truncated_id));
    if (!stale.empty()) locations.push_back(marker(stale, stale_id));
    const proto::Process& process = *sample.part->process;
    std::string& labels = labels_of[std::pair(&process, sample.of_base)];
    if (labels.empty()) {
      // pprof's own -diff_base sets the first label, which makes percentages relative to the base.
      labels = writer.encode_labels({{"pprof::base", sample.of_base ? "true" : ""},
                                     {"pid", std::to_string(process.pid())},
                                     {"process", process.name()}});
    }
    writer.add_sample(locations, std::span(sample.values).first(columns.size()), labels);
  }
}

// pprof adds values up in 64 signed bits, and one refused malloc(-1) is past that.
bool fits(const Column& column) {
  return column.table->view == View::kSpacetime ||
         std::max(column.table->figures.in(column.unit),
                  column.table->base_figures.in(column.unit)) <= INT64_MAX;
}

Result<std::string> write_columns(const Table& table, std::initializer_list<const Table*> views) {
  if (!fits({&table, table.unit})) {
    return fail(ErrorKind::kLimit,
                "the {} total, {}, does not fit pprof's 64-bit integers; use {}another format",
                info(table.view).name, decimal(std::max(table.total, table.base_total)),
                table.unit == Unit::kBytes ? "--unit count or " : "");
  }
  const ProfileWriter::Header header = header_of(table);
  ProfileWriter writer(header);
  // The first mapping has the program's build ID even when no sample is in the program.
  const auto& modules = table.recording.modules();
  const auto program = std::ranges::find(modules, header.executable, &proto::Module::path);
  if (program != modules.end()) writer.add_mapping(*program);

  for (const Warning& warning : find_warnings(table)) writer.add_comment(warning.message);
  std::vector<Column> columns;
  for (const Table* view : views) {
    for (const Unit unit : {Unit::kCount, Unit::kBytes}) {
      if (fits({view, unit})) {
        columns.push_back({view, unit});
      } else {
        writer.add_comment(type_name(view->view, unit) + " is left out: it does not fit 64 bits.");
      }
    }
  }
  write_samples(table, columns, writer);
  return std::move(writer).finish(proto::Effort::kUsual);
}

}  // namespace

Result<std::string> write_pprof(const Table& table) {
  const bool live = table.view == View::kLive;
  if (!live && table.view != View::kAllocated) return write_columns(table, {&table});
  // A heap profile holds both views, in this order.
  const auto other = build_table(table.recording, table.stacks, table.processes,
                                 live ? View::kAllocated : View::kLive, table.unit, table.base);
  if (!other) return fail(other.error());
  return write_columns(table, {live ? &*other : &table, live ? &table : &*other});
}

}  // namespace alloctrace::report
