#include "report/table/block_groups.h"

#include <absl/container/flat_hash_map.h>

#include "report/table/heap_peak.h"

namespace alloctrace::report {
namespace {

// The bounds of groups are round, so they need no fractions.
std::string in_largest_unit(uint64_t value,
                            std::initializer_list<std::pair<uint64_t, std::string_view>> units) {
  const auto* unit = std::find_if(units.begin(), units.end() - 1, [&](const auto& each) {
    return value != 0 && value % each.first == 0;
  });
  return fmt::format("{} {}", value / unit->first, unit->second);
}

std::string size_group_name(const proto::BlockGroup& group) {
  const auto text = [](uint64_t bytes) {
    return in_largest_unit(
        bytes,
        {{1ULL << 40, "TiB"}, {1 << 30, "GiB"}, {1 << 20, "MiB"}, {1 << 10, "KiB"}, {1, "B"}});
  };
  if (group.least() == group.most()) return text(group.least());
  if (group.most() < 1024) return fmt::format("{} to {} B", group.least(), group.most());
  return fmt::format("{} to under {}", text(group.least()), text(group.most() + 1));
}

std::string age_group_name(const proto::BlockGroup& group) {
  const auto text = [](uint64_t ns) {
    return in_largest_unit(ns / 1'000'000,
                           {{3'600'000, "h"}, {60'000, "min"}, {1000, "s"}, {1, "ms"}});
  };
  if (!group.has_most()) return fmt::format("over {} old", text(group.least()));
  if (group.least() == 0) return fmt::format("under {} old", text(group.most() + 1));
  return fmt::format("{} to {} old", text(group.least()), text(group.most() + 1));
}

std::string block_group_name(const proto::BlockGroup& group, Grouping grouping) {
  if (grouping == Grouping::kSize) return size_group_name(group);
  if (grouping == Grouping::kAge) return age_group_name(group);
  if (group.thread_id() == 0) return "other threads";
  return fmt::format("{}, thread {}", group.thread_name(), group.thread_id());
}

}  // namespace

const google::protobuf::RepeatedPtrField<proto::BlockGroup>& groups_of(
    const proto::Process& process, Grouping grouping) {
  if (grouping == Grouping::kThread) return process.groups().threads();
  return grouping == Grouping::kSize ? process.groups().sizes() : process.groups().ages();
}

proto::Recording with_group_stacks(const proto::Recording& recording, Grouping grouping) {
  proto::Recording copy = recording;
  if (copy.strings().empty()) copy.add_strings();
  const auto module = static_cast<uint32_t>(copy.modules_size());
  copy.add_modules();
  absl::flat_hash_map<std::string, uint32_t> stacks;  // by name
  const auto stack_named = [&](const std::string& name) {
    const auto [entry, added] = stacks.try_emplace(name, copy.stacks_size());
    if (!added) return entry->second;
    copy.add_stacks()->add_frames(static_cast<uint32_t>(copy.frames_size()));
    proto::Frame& frame = *copy.add_frames();
    frame.set_module(module);
    frame.set_file_offset(stacks.size());  // pprof tells locations apart by it
    frame.add_locations()->set_function(static_cast<uint32_t>(copy.strings_size()));
    copy.add_strings(name);
    return entry->second;
  };
  for (proto::Process& process : *copy.mutable_processes()) {
    if (!process.has_groups()) continue;
    proto::BlockGroups& groups = *process.mutable_groups();
    for (proto::BlockGroup& group : grouping == Grouping::kThread ? *groups.mutable_threads()
                                    : grouping == Grouping::kSize ? *groups.mutable_sizes()
                                                                  : *groups.mutable_ages()) {
      group.mutable_usage()->set_stack(stack_named(block_group_name(group, grouping)));
    }
  }
  return copy;
}

bool has_block_rows(Grouping grouping, View view) {
  return is_by_block(grouping) &&
         (view == View::kLive ||
          (grouping != Grouping::kAge &&
           (view == View::kPeak || view == View::kAllocated || view == View::kTemporary)));
}

Status check_block_grouping(const proto::Recording& recording, const Processes& processes,
                            View view, const Options& options, std::string_view what) {
  const auto refuse = [&](std::string_view why) {
    return fail(ErrorKind::kInvalid, "--group-by {} {}",
                kGroupingNames.at(static_cast<size_t>(options.grouping)), why);
  };
  if (options.format == Format::kMassif)
    return refuse("has no stacks to chart; use another format");
  if (options.focus || options.ignore)
    return refuse("sums the blocks of all stacks, so it cannot go with --focus or --ignore");
  if (!has_block_rows(options.grouping, view)) {
    return refuse(fmt::format("has no {} view; use --view {}", info(view).name,
                              options.grouping == Grouping::kAge
                                  ? "live, since only live blocks have an age"
                                  : "live, peak, allocated or temporary"));
  }
  if (view == View::kPeak &&
      !std::ranges::all_of(find_heap_peak(processes).shares, &HeapPeak::Share::is_own_peak)) {
    return refuse(
        "knows only each process's own peak, and these had theirs at different times; choose one "
        "with --pid");
  }
  if (std::ranges::all_of(processes, &proto::Process::has_groups)) return {};
  return refuse(fmt::format("needs figures that the {} lacks, since {}", what,
                            recording.origin() == proto::Recording::ORIGIN_AGENT
                                ? "the agent does not keep them; use `alloctrace capture`"
                                : "an older release made it; record again"));
}

const proto::BlockGroup* group_of(const Table& table, const Row& row) {
  if (!has_block_rows(table.stacks.grouping(), table.view)) return nullptr;
  const Part& part = row.largest_part();
  const auto& groups = groups_of(*part.process, table.stacks.grouping());
  return &*std::ranges::find(groups, part.usage, [](auto& group) { return &group.usage(); });
}

}  // namespace alloctrace::report
