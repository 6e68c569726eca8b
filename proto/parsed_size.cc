#include "proto/parsed_size.h"

#include <google/protobuf/io/coded_stream.h>

#include <unordered_map>

#include "proto/recording.pb.h"

namespace alloctrace::proto {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;
using google::protobuf::io::CodedInputStream;

// Walks serialized messages and adds up the objects that parsing them would create.
class SizeEstimate {
 public:
  SizeEstimate(std::string_view wire, size_t max_bytes)
      : input_(reinterpret_cast<const uint8_t*>(wire.data()), static_cast<int>(wire.size())),
        max_bytes_(max_bytes) {}

  size_t bytes() const { return bytes_; }

  bool add_message(const Descriptor& type, int length) {
    const auto outer = input_.PushLimit(length);
    bytes_ += object_size(type) + kOverhead;
    while (input_.BytesUntilLimit() > 0 && bytes_ <= max_bytes_) {
      if (!add_field(type)) return false;
    }
    input_.PopLimit(outer);
    return true;
  }

 private:
  enum WireType { kVarint = 0, kFixed64 = 1, kDelimited = 2, kFixed32 = 5 };
  static constexpr size_t kOverhead = 24;  // a pointer to the object, and malloc's header

  bool add_field(const Descriptor& type) {
    const uint32_t tag = input_.ReadTag();
    if (tag == 0) return false;
    const FieldDescriptor* field = type.FindFieldByNumber(static_cast<int>(tag >> 3));
    if ((tag & 7) == kDelimited) return add_delimited(field);
    // The parser also keeps aside a known field that has the wrong wire type.
    if (field == nullptr || field->is_repeated() || !is_scalar(*field, tag & 7)) {
      bytes_ += kOverhead;
    }
    uint64_t ignored = 0;
    switch (tag & 7) {
      case kVarint: return input_.ReadVarint64(&ignored);
      case kFixed64: return input_.Skip(8);
      case kFixed32: return input_.Skip(4);
      default: return false;
    }
  }

  static bool is_scalar(const FieldDescriptor& field, uint32_t wire_type) {
    switch (field.type()) {
      case FieldDescriptor::TYPE_MESSAGE:
      case FieldDescriptor::TYPE_STRING: return false;
      case FieldDescriptor::TYPE_DOUBLE: return wire_type == kFixed64;
      default: return wire_type == kVarint;
    }
  }

  bool add_delimited(const FieldDescriptor* field) {
    int length = 0;
    if (!input_.ReadVarintSizeAsInt(&length) || length > input_.BytesUntilLimit()) return false;
    if (field != nullptr && field->message_type() != nullptr) {
      return add_message(*field->message_type(), length);
    }
    const size_t growth = field != nullptr && field->is_packed() ? sizeof(uint32_t) : 1;
    bytes_ += sizeof(std::string) + kOverhead + growth * static_cast<size_t>(length);
    return input_.Skip(length);
  }

  size_t object_size(const Descriptor& type) {
    size_t& size = object_sizes_[&type];
    if (size == 0) {
      size = google::protobuf::MessageFactory::generated_factory()
                 ->GetPrototype(&type)
                 ->SpaceUsedLong();
    }
    return size;
  }

  CodedInputStream input_;
  size_t max_bytes_;
  size_t bytes_ = 0;
  std::unordered_map<const Descriptor*, size_t> object_sizes_;
};

}  // namespace

std::optional<size_t> parsed_size(std::string_view wire, size_t max_bytes) {
  SizeEstimate estimate(wire, max_bytes);
  if (!estimate.add_message(*Recording::descriptor(), static_cast<int>(wire.size()))) return {};
  return estimate.bytes();
}

}  // namespace alloctrace::proto
