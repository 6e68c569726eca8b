#include <elf.h>
#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "analysis/maps/maps_report.h"
#include "base/units.h"

namespace alloctrace::maps {
namespace {

using symbolizer::Cause;
using symbolizer::Difference;
using symbolizer::LoadExplanation;

constexpr size_t kMaxSectionsShown = 4;

struct CauseText {
  const char* name;
  const char* meaning;
};

CauseText text_of(Cause cause) {
  switch (cause) {
    case Cause::kPageRounding:
      return {"page rounding", "mmap deals in whole pages; a segment starts and ends at any byte"};
    case Cause::kSharedPage:
      return {"shared file page", "a page of the file holds parts of two segments, so both map it"};
    case Cause::kGap: return {"gap", "between two segments; dwfl spans it, mapped or not"};
    case Cause::kBss: return {"bss", "zero-filled memory that is not in the file; dwfl counts it"};
    case Cause::kUnmapped: return {"unmapped", "the process has unmapped this part of a segment"};
    case Cause::kReplaced:
      return {"replaced", "the process has mapped something else over this part of a segment"};
    case Cause::kAlignment:
      return {"alignment", "dwfl rounds its start down to the first segment's p_align"};
    case Cause::kWholeImage:
      return {"whole image", "the kernel maps all of the vDSO, even its section headers"};
    case Cause::kUnknown: break;
  }
  return {"UNKNOWN", "loading the file does not lead to this, and the cause is not known"};
}

std::string range_text(const AddressRange& range) {
  return fmt::format("{:012x}-{:012x}", range.start.value, range.end.value);
}

std::string count_of(uint64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", format_count(count), noun, count == 1 ? "" : "s");
}

std::string sections_text(const std::vector<std::string>& names) {
  if (names.size() <= kMaxSectionsShown) return fmt::format("{}", fmt::join(names, " "));
  return fmt::format("{} ... {} ({} sections)", names.front(), names.back(), names.size());
}

std::string what_lies_there(const Difference& difference) {
  std::string text = sections_text(difference.sections);
  if (difference.cause == Cause::kSharedPage) {
    text = "a copy of " + (text.empty() ? "another segment's bytes" : text);
  }
  if (!difference.follows.empty()) text = "after " + difference.follows;
  if (!difference.occupant.empty()) {
    text += fmt::format("{}now {}", text.empty() ? "" : "; ", difference.occupant);
  }
  return text;
}

// One sentence on an end at which the extents disagree.
std::string edge_text(const LoadExplanation& load, std::string_view verb, RuntimeAddress of_mmap,
                      RuntimeAddress of_dwfl) {
  if (of_mmap == of_dwfl) return {};
  const AddressRange range{std::min(of_mmap, of_dwfl), std::max(of_mmap, of_dwfl)};
  std::vector<std::string> causes;
  for (const Difference& difference : load.differences) {
    if (!range.contains(difference.range.start)) continue;
    std::string cause = text_of(difference.cause).name;
    if (difference.cause == Cause::kPageRounding && !difference.follows.empty()) {
      cause += " after " + difference.follows;
    }
    if (std::ranges::count(causes, cause) == 0) causes.push_back(std::move(cause));
  }
  return fmt::format("  mmap {} {} ({:#x}) {} dwfl: {}.\n", verb, count_of(range.bytes(), "byte"),
                     range.bytes(), of_mmap < of_dwfl ? "before" : "after",
                     fmt::join(causes, ", "));
}

// Each segment stands beside the first mapping of it.
std::string mappings_table(const MapsReport::Module& module) {
  const auto& segments = module.segments;
  const auto row = [](std::string_view left, std::string_view right) {
    return fmt::format("  {:<39} | {}\n", left, right);
  };
  const auto segment_text = [&](size_t index) {
    const symbolizer::Segment& segment = segments[index];
    return fmt::format("{:<7} {}  {:>8x} {:>8x} {:>8x} {:>8x}", index, segment_permissions(segment),
                       segment.offset.value, segment.address.value, segment.file_bytes,
                       segment.memory_bytes);
  };

  std::string text = row(fmt::format("{:<25} perm    pgoff", "mapping"),
                         "PT_LOAD perm   offset    vaddr   filesz    memsz");
  std::vector<bool> is_shown(segments.size());
  for (const auto& [mapping, mapped] : module.load.mappings) {
    std::string left =
        fmt::format("{} {} {:>8}", range_text(mapping.range), mapping.permissions,
                    mapping.file != 0 ? fmt::format("{:x}", mapping.offset.value) : "anon");
    if (mapped.empty()) text += row(left, "none");
    for (const size_t index : mapped) {
      text += row(std::exchange(left, ""),
                  is_shown[index] ? std::to_string(index) : segment_text(index));
      is_shown[index] = true;
    }
  }
  for (size_t index = 0; index < segments.size(); ++index) {
    if (!is_shown[index]) text += row("not mapped", segment_text(index));
  }
  return text;
}

std::string differences_table(const LoadExplanation& load) {
  const auto row = [](std::string_view range, std::string_view bytes, std::string_view in,
                      std::string_view cause, std::string_view there) {
    std::string line =
        fmt::format("  {:<25} {:>10}  {:<9}  {:<16}  {}", range, bytes, in, cause, there);
    return line.erase(line.find_last_not_of(' ') + 1) + "\n";
  };
  std::string text = row("difference", "bytes", "in", "cause", "what lies there");
  for (const Difference& difference : load.differences) {
    const char* one_side = difference.in_mmap ? "mmap only" : "dwfl only";
    text += row(range_text(difference.range), format_count(difference.range.bytes()),
                difference.in_mmap && difference.in_dwfl ? "both" : one_side,
                text_of(difference.cause).name, what_lies_there(difference));
  }
  return text;
}

std::string module_text(const MapsReport::Module& module) {
  const LoadExplanation& load = module.load;
  std::string text = fmt::format("\n{}{}\n", module.path, module.is_deleted ? " (deleted)" : "");
  text += fmt::format("  mmap  {}  {:>9}   bias      {:x}\n", range_text(load.mmap),
                      format_bytes(load.mmap.bytes()), load.bias);
  text += fmt::format("  dwfl  {}  {:>9}   build ID  {}\n", range_text(load.dwfl),
                      format_bytes(load.dwfl.bytes()),
                      module.build_id.empty() ? "none" : module.build_id);
  text += edge_text(load, "starts", load.mmap.start, load.dwfl.start);
  text += edge_text(load, "ends", load.mmap.end, load.dwfl.end);
  text += "\n" + mappings_table(module);
  if (!load.differences.empty()) text += "\n" + differences_table(load);
  return text;
}

std::string legend(const MapsReport& report) {
  std::set<Cause> causes;
  for (const auto& module : report.modules) {
    for (const Difference& difference : module.load.differences) causes.insert(difference.cause);
  }
  std::string text = causes.empty() ? ""
                                    : "\nA difference is any range that is not simply a segment's "
                                      "contents, mapped from the file:\n";
  for (const Cause cause : causes) {
    text += fmt::format("  {:<16}  {}\n", text_of(cause).name, text_of(cause).meaning);
  }
  return text;
}

std::string closing_text(const MapsReport& report) {
  std::string code;
  size_t data_files = 0;
  for (const auto& file : report.other_files) {
    if (file.may_hold_code) {
      code += fmt::format("  {}  {}: {}\n", range_text(file.ranges[0]), file.path, file.reason);
    } else {
      ++data_files;
    }
  }
  std::string text = code.empty() ? "" : "\nExecutable, but not explained\n" + code;
  const uint64_t unknown = report.unknown_bytes();
  text += unknown == 0 ? fmt::format("\nEvery difference in {} has a known cause.\n",
                                     count_of(report.modules.size(), "module"))
                       : fmt::format("\nThe cause is UNKNOWN for {}.\n", count_of(unknown, "byte"));
  if (data_files > 0) {
    text += fmt::format("Not shown: {} mapped as data (--format json lists them).\n",
                        count_of(data_files, "file"));
  }
  return text;
}

}  // namespace

std::string segment_permissions(const symbolizer::Segment& segment) {
  const auto letter = [&](uint32_t flag, char set) {
    return (segment.flags & flag) != 0 ? set : '-';
  };
  return {letter(PF_R, 'r'), letter(PF_W, 'w'), letter(PF_X, 'x')};
}

std::string maps_text(const MapsReport& report) {
  std::string text =
      fmt::format("Process {} ({}): {}. Addresses and offsets are hexadecimal.\n", report.pid,
                  report.name, count_of(report.modules.size(), "module"));
  for (const auto& module : report.modules) text += module_text(module);
  return text + legend(report) + closing_text(report);
}

}  // namespace alloctrace::maps
