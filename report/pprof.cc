#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <array>

#include "proto/gzip.h"
#include "proto/pprof.pb.h"
#include "report/caveats.h"
#include "report/formats.h"
#include "report/pprof_addresses.h"
#include "report/pprof_tables.h"

namespace alloctrace::report {
namespace {

namespace pprof = proto::pprof;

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

class ProfileBuilder {
 public:
  ProfileBuilder(const Table& table, size_t columns)
      : recording_(table.recording),
        stacks_(table.stacks),
        dated_root_(dated_root(table)),
        columns_(static_cast<int>(columns)),
        mapping_ids_(recording_.modules().size()),
        location_ids_(stacks_.frame_count()) {
    add_main_mapping(table.processes);
    // Parca takes a profile that has a duration for the change over it, which a dump is not.
    const uint64_t duration_ns = recording_.duration_ns();
    const bool is_dump = recording_.origin() == proto::Recording::ORIGIN_AGENT;
    profile_.set_time_nanos(
        static_cast<int64_t>(recording_.start_unix_ns() + (is_dump ? duration_ns : 0)));
    profile_.set_duration_nanos(is_dump ? 0 : static_cast<int64_t>(duration_ns));
    tables_.describe(*profile_.mutable_period_type(), "space", "bytes");
    const uint64_t period =
        std::max(recording_.sample_bytes(), heap_sample_bytes(recording_, table.processes));
    profile_.set_period(static_cast<int64_t>(std::clamp<uint64_t>(period, 1, INT64_MAX)));
    profile_.set_default_sample_type(tables_.intern(type_name(table.view, table.unit)));
  }

  void add_comment(std::string_view text) { profile_.add_comment(tables_.intern(text)); }

  void add_column(const Column& column) {
    const Table& table = *column.table;
    const Scale scale = choose_scale(table, column.unit);
    tables_.describe(*profile_.add_sample_type(), type_name(table.view, column.unit),
                     unit_name(table.view, column.unit, scale));
    for (const Row& row : table.rows) {
      add_parts(row.parts, column.unit, scale, 1, false);
      add_parts(row.base_parts, column.unit, scale, -1, table.base != nullptr);
    }
  }

  Result<std::string> finish() const {
    if (profile_.ByteSizeLong() >= kMaxReportBytes) {
      return fail(ErrorKind::kLimit,
                  "the profile is larger than the limit of 2 GiB; narrow it with --pid");
    }
    return proto::gzip(profile_.SerializeAsString());
  }

 private:
  void add_parts(const std::vector<Part>& parts, Unit unit, const Scale& scale, int64_t sign,
                 bool of_base) {
    const int index = profile_.sample_type_size() - 1;
    // Rounding the running sum makes the parts add up to the row's value.
    Sum before = 0;
    for (const Part& part : parts) {
      const Sum after = before + part.figures.in(unit);
      const auto value = static_cast<int64_t>(scale.apply(after) - scale.apply(before));
      pprof::Sample& sample = sample_of(part, of_base);
      sample.set_value(index, sample.value(index) + sign * value);
      before = after;
    }
  }

  void add_main_mapping(const Processes& processes) {
    if (processes.empty()) return;
    // The target's last image is the program; earlier ones only led to it.
    std::string executable;
    for (const proto::Process* process : processes) {
      if (process->pid() == processes.front()->pid()) executable = process->executable();
    }
    if (executable.empty()) return;
    for (int index = 0; index < recording_.modules_size(); ++index) {
      if (recording_.modules(index).path() != executable) continue;
      mapping_of(static_cast<uint32_t>(index));
      return;
    }
    proto::Module absent;
    absent.set_path(executable);
    add_mapping(absent);
  }

  uint64_t add_mapping(const proto::Module& module) {
    pprof::Mapping& mapping = tables_.add_mapping();
    tables_.describe(mapping, module.path(), module.build_id(), module.names());
    return mapping.id();
  }

  uint64_t mapping_of(uint32_t module) {
    uint64_t& id = mapping_ids_[module];
    if (id == 0) id = add_mapping(recording_.modules(module));
    return id;
  }

  pprof::Location& add_location() {
    pprof::Location& location = *profile_.add_location();
    location.set_id(profile_.location().size());
    return location;
  }

  // The location of display frame `first` and of those that it is inlined into.
  uint64_t location_of(uint32_t first) {
    uint64_t& id = location_ids_[first];
    if (id != 0) return id;
    const proto::Frame& recorded = recording_.frames(stacks_.frame(first).frame);
    pprof::Location& location = add_location();
    location.set_mapping_id(mapping_of(recorded.module()));
    location.set_address(
        profile_.mapping(static_cast<int>(location.mapping_id() - 1)).memory_start() +
        pprof_offset(recorded.file_offset(), calls_inlined_into(stacks_, first)));
    for (uint32_t index = first;; ++index) {
      const DisplayFrame& frame = stacks_.frame(index);
      pprof::Line& line = *location.add_line();
      line.set_function_id(tables_.function_of(frame.name, frame.file));
      line.set_line(frame.line);
      if (!frame.inlined) break;
    }
    return id = location.id();
  }

  // A frame that is no code, such as [truncated].
  uint64_t marker_location(std::string_view name) {
    uint64_t& id = marker_ids_[name];
    if (id == 0) {
      pprof::Location& location = add_location();
      location.set_address(pprof_offset(name));  // below every mapping
      location.add_line()->set_function_id(tables_.function_of(name, ""));
      id = location.id();
    }
    return id;
  }

  pprof::Sample& sample_of(const Part& part, bool of_base) {
    pprof::Sample*& sample = samples_[part.usage];
    if (sample != nullptr) return *sample;
    sample = profile_.add_sample();
    sample->mutable_value()->Resize(columns_, 0);
    const DisplayStack stack = stacks_.stack(part.stack);
    bool continues = false;
    for (const uint32_t index : stack.frames) {
      if (!continues) sample->add_location_id(location_of(index));
      continues = stacks_.frame(index).inlined;
    }
    if (stack.truncated) sample->add_location_id(marker_location(kTruncated));
    if (!dated_root_.empty()) sample->add_location_id(marker_location(dated_root_));
    // As pprof's own -diff_base labels them, which makes its percentages relative to the base.
    if (of_base) tables_.add_label(*sample, "pprof::base", "true");
    tables_.add_label(*sample, "pid", std::to_string(part.process->pid()));
    tables_.add_label(*sample, "process", part.process->name());
    return *sample;
  }

  const proto::Recording& recording_;
  const DisplayStacks& stacks_;
  std::string dated_root_;
  int columns_;
  pprof::Profile profile_;
  PprofTables tables_{profile_};
  absl::flat_hash_map<const proto::Usage*, pprof::Sample*> samples_;
  std::vector<uint64_t> mapping_ids_;   // by module
  std::vector<uint64_t> location_ids_;  // by display frame
  absl::flat_hash_map<std::string_view, uint64_t> marker_ids_;
};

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
  std::vector<Column> columns;
  std::vector<std::string> comments;
  for (Warning& warning : find_warnings(table)) {
    comments.push_back(std::move(warning.message));
  }
  for (const Table* view : views) {
    for (const Unit unit : {Unit::kCount, Unit::kBytes}) {
      if (fits({view, unit})) {
        columns.push_back({view, unit});
      } else {
        comments.push_back(type_name(view->view, unit) + " is left out: it does not fit 64 bits.");
      }
    }
  }
  if (table.view == View::kPeak && table.processes.size() > 1) {
    comments.emplace_back("This is the sum of each process's own peak.");
  }
  ProfileBuilder builder(table, columns.size());
  for (const Column& column : columns) builder.add_column(column);
  for (const std::string& comment : comments) builder.add_comment(comment);
  return builder.finish();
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
