// Reads an XML document one child of its root at a time, so that a cut costs only the last child.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "base/result.h"

namespace alloctrace::errors {

inline constexpr size_t kMaxXmlDepth = 16;
inline constexpr size_t kMaxXmlChildBytes = size_t{16} << 20;

struct XmlElement {
  std::string name;
  std::string text;  // printable
  std::vector<XmlElement> children;

  // The first of that name, or one that is empty.
  const XmlElement& operator[](std::string_view child) const;
};

// A document that is only cut short is no error. Children before a fault have been visited.
Status for_each_xml_child(std::string_view document,
                          const std::function<void(const XmlElement&)>& visit);

}  // namespace alloctrace::errors
