#include "analysis/errors/xml_children.h"

#include <expat.h>

#include <algorithm>
#include <memory>

#include "base/text.h"

namespace alloctrace::errors {
namespace {

struct XmlReader {
  XML_Parser parser;
  const std::function<void(const XmlElement&)>& visit;
  std::vector<XmlElement> open;  // the root first
  XML_Index child_start = 0;

  void begin(const char* name) {
    if (open.size() == 1) child_start = XML_GetCurrentByteIndex(parser);
    open.push_back({name});
    const auto bytes = static_cast<size_t>(XML_GetCurrentByteIndex(parser) - child_start);
    if (open.size() > kMaxXmlDepth || bytes > kMaxXmlChildBytes) XML_StopParser(parser, XML_FALSE);
  }

  void end() {
    XmlElement element = std::move(open.back());
    open.pop_back();
    element.text = element.children.empty() ? printable(element.text) : "";
    if (open.size() == 1) visit(element);
    if (open.size() > 1) open.back().children.push_back(std::move(element));
  }
};

}  // namespace

const XmlElement& XmlElement::operator[](std::string_view child) const {
  static const XmlElement none;
  const auto found = std::ranges::find(children, child, &XmlElement::name);
  return found != children.end() ? *found : none;
}

Status for_each_xml_child(std::string_view document,
                          const std::function<void(const XmlElement&)>& visit) {
  const std::unique_ptr<XML_ParserStruct, decltype(&XML_ParserFree)> parser(
      XML_ParserCreate("UTF-8"), XML_ParserFree);
  XmlReader reader{parser.get(), visit};
  XML_SetUserData(parser.get(), &reader);
  XML_SetElementHandler(
      parser.get(),
      [](void* data, const char* name, const char**) {
        static_cast<XmlReader*>(data)->begin(name);
      },
      [](void* data, const char*) { static_cast<XmlReader*>(data)->end(); });
  XML_SetCharacterDataHandler(parser.get(), [](void* data, const char* text, int length) {
    static_cast<XmlReader*>(data)->open.back().text.append(text, static_cast<size_t>(length));
  });
  // Valgrind copies paths and arguments byte for byte, and XML allows only some bytes.
  while (!document.empty()) {
    const size_t length = std::min(document.find('\n'), document.size());
    const std::string line = printable(document.substr(0, length)) + '\n';
    if (line.size() > kMaxXmlChildBytes) return fail(ErrorKind::kLimit, "a line is too long");
    document.remove_prefix(std::min(length + 1, document.size()));
    const int size = static_cast<int>(line.size() - (document.empty() ? 1 : 0));
    if (XML_Parse(parser.get(), line.data(), size, XML_FALSE) == XML_STATUS_OK) continue;
    const XML_Error error = XML_GetErrorCode(parser.get());
    return fail(ErrorKind::kInvalid, "line {}: {}", XML_GetCurrentLineNumber(parser.get()),
                error == XML_ERROR_ABORTED ? "an element is too large" : XML_ErrorString(error));
  }
  return {};
}

}  // namespace alloctrace::errors
