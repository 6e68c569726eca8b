#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "analysis/maps/maps_report.h"

namespace alloctrace::maps {
namespace {

using Json = nlohmann::ordered_json;
using symbolizer::Cause;

// Addresses are strings, since many JSON readers round numbers above 2^53.
std::string hex(uint64_t value) { return fmt::format("{:#x}", value); }

Json text_or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

const char* key_of(Cause cause) {
  switch (cause) {
    case Cause::kPageRounding: return "page_rounding";
    case Cause::kSharedPage: return "shared_page";
    case Cause::kGap: return "gap";
    case Cause::kBss: return "bss";
    case Cause::kUnmapped: return "unmapped";
    case Cause::kReplaced: return "replaced";
    case Cause::kAlignment: return "alignment";
    case Cause::kWholeImage: return "whole_image";
    case Cause::kUnknown: break;
  }
  return "unknown";
}

Json range_json(const AddressRange& range) {
  return {
      {"start", hex(range.start.value)}, {"end", hex(range.end.value)}, {"bytes", range.bytes()}};
}

Json mapping_json(const symbolizer::ModuleMapping& own) {
  Json json = range_json(own.mapping.range);
  json["permissions"] = own.mapping.permissions;
  json["pgoff"] = own.mapping.file != 0 ? Json(hex(own.mapping.offset.value)) : Json();
  json["segments"] = own.segments;
  return json;
}

Json segment_json(const symbolizer::Segment& segment, uint64_t bias) {
  Json json = range_json(symbolizer::PlacedSegment(segment, bias).memory);
  json["permissions"] = segment_permissions(segment);
  json["offset"] = hex(segment.offset.value);
  json["vaddr"] = hex(segment.address.value);
  json["file_bytes"] = segment.file_bytes;
  return json;
}

Json difference_json(const symbolizer::Difference& difference) {
  Json json = range_json(difference.range);
  json["cause"] = key_of(difference.cause);
  json["in_mmap"] = difference.in_mmap;
  json["in_dwfl"] = difference.in_dwfl;
  json["sections"] = difference.sections;
  json["after_section"] = text_or_null(difference.follows);
  json["occupant"] = text_or_null(difference.occupant);
  return json;
}

template <class Items, class Convert>
Json array_of(const Items& items, const Convert& convert) {
  Json array = Json::array();
  for (const auto& item : items) array.push_back(convert(item));
  return array;
}

Json module_json(const MapsReport::Module& module) {
  const symbolizer::LoadExplanation& load = module.load;
  const auto placed = [&](const auto& segment) { return segment_json(segment, load.bias); };
  return {{"path", module.path},
          {"deleted", module.is_deleted},
          {"build_id", text_or_null(module.build_id)},
          {"bias", hex(load.bias)},
          {"mmap", range_json(load.mmap)},
          {"dwfl", range_json(load.dwfl)},
          {"mappings", array_of(load.mappings, mapping_json)},
          {"segments", array_of(module.segments, placed)},
          {"differences", array_of(load.differences, difference_json)}};
}

Json other_file_json(const MapsReport::OtherFile& file) {
  return {{"path", file.path},
          {"reason", file.reason},
          {"executable", file.may_hold_code},
          {"mappings", array_of(file.ranges, range_json)}};
}

}  // namespace

std::string maps_json(const MapsReport& report) {
  const Json json = {{"pid", report.pid},
                     {"name", report.name},
                     {"unknown_bytes", report.unknown_bytes()},
                     {"modules", array_of(report.modules, module_json)},
                     {"other_files", array_of(report.other_files, other_file_json)}};
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace alloctrace::maps
