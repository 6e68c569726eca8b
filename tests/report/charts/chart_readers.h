// Reads back the HTML page's own data, and massif's snapshots.
#pragma once

#include <set>

#include "tests/report/format_readers.h"

namespace alloctrace::testing {

inline std::string rendered(const proto::Recording& recording, report::Format format,
                            Options options = {}) {
  options.format = format;
  const auto text = report::render(recording, options);
  EXPECT_TRUE(text) << text.error().message;
  return text.value_or("");
}

class PageData {
 public:
  explicit PageData(const std::string& html) {
    const size_t start = html.find('>', html.find("<script id=\"data\"")) + 1;
    data_ = json::parse(html.substr(start, html.find("</script>", start) - start));
  }

  // With a PID, what the page shows once that process is chosen.
  const json& scope(std::optional<uint32_t> pid = {}) const {
    const std::string wanted = fmt::format("(PID {})", pid.value_or(0));
    for (const json& scope : data_["scopes"]) {
      if (!pid || scope["name"].get<std::string>().ends_with(wanted)) return scope;
    }
    ADD_FAILURE() << "the page has no " << wanted;
    return data_["scopes"][0];
  }

  std::string folded(size_t node) const {
    std::string stack;
    for (; node != 0; node -= data_["nodes"]["up"][node].get<size_t>()) {
      const json& frame = data_["frames"][data_["nodes"]["frame"][node].get<size_t>()];
      const std::string name = data_["strings"][frame[1].get<size_t>()];
      stack.insert(0, name + (stack.empty() ? "" : ";"));
    }
    return stack;
  }

  Ranking ranking(std::string_view view, std::optional<uint32_t> pid) const {
    Ranking rows;
    for (const json& table : scope(pid)["tables"]) {
      if (table["name"] != view) continue;
      Value step = 1;
      for (int power = view == "spacetime" ? -9 : 0; power < table["exponent"]; ++power) step *= 10;
      const std::set<size_t> continued = table["continued"];
      for (size_t part = 0; part < table["stacks"].size(); ++part) {
        if (!continued.contains(part)) rows.emplace_back(folded(table["stacks"][part]), 0);
        EXPECT_EQ(folded(table["stacks"][part]), rows.back().first);
        rows.back().second += step * uint64_t{table["values"][part]};
      }
      EXPECT_TRUE(step * uint64_t{table["total"]} == sum_of(rows));
    }
    return rows;
  }

 private:
  json data_;
};

inline Value area_of(const json& text) { return parse_value(text.get<std::string>(), false); }

struct MassifSnapshot {
  double time_ns = 0;
  Value bytes = 0;
  bool peak = false;
  SumsByStack stacks;  // what ends at each node of the tree; "" is what lies below the threshold
};

inline std::vector<MassifSnapshot> read_massif(const std::string& text) {
  std::vector<MassifSnapshot> snapshots;
  std::vector<std::string> path;  // the folded stack at each depth
  for (const std::string& line : split(text)) {
    if (line.starts_with("time=")) snapshots.push_back({std::stod(line.substr(5)) * 1e6});
    if (snapshots.empty()) continue;
    MassifSnapshot& snapshot = snapshots.back();
    if (line.starts_with("mem_heap_B=")) snapshot.bytes = parse_value(line.substr(11), false);
    if (line == "heap_tree=peak") snapshot.peak = true;
    const size_t depth = line.find_first_not_of(' ');
    if (line[depth] != 'n' || line.ends_with("massif's threshold (1.00%)")) continue;

    const Value bytes = parse_value(line.substr(line.find(": ") + 2), false);
    path.resize(depth + 1);
    if (depth > 0) {
      const size_t start = line.find(": ", line.find(" 0x")) + 2;
      path[depth] = line.substr(start, line.rfind(" (") - start);
      if (depth > 1) path[depth] += ";" + path[depth - 1];
      snapshot.stacks[path[depth - 1]] -= bytes;
    }
    snapshot.stacks[path[depth]] += bytes;
  }
  for (MassifSnapshot& snapshot : snapshots) {
    std::erase_if(snapshot.stacks, [](const auto& entry) { return entry.second == 0; });
  }
  return snapshots;
}

}  // namespace alloctrace::testing
