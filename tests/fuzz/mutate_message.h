#pragma once

#include <google/protobuf/message.h>

#include <array>
#include <cstdint>
#include <random>
#include <string>

#include "tests/fuzz/target.h"

namespace alloctrace::fuzz {

// Changes one field somewhere in a message. Changing its bytes would mostly break its lengths, and
// would seldom add a field that no seed has.
class MessageMutator {
 public:
  explicit MessageMutator(unsigned seed) : random_(seed) {}

  void mutate(google::protobuf::Message& message) {
    const auto& access = *message.GetReflection();
    const Field* field = choose_field(message);
    int index = -1;
    if (field->is_repeated()) {
      const int size = access.FieldSize(message, field);
      if (size > 0 && below(16) == 0) return access.RemoveLast(&message, field);
      if (size == 0 || below(8) == 0) return append(message, field);
      index = static_cast<int>(below(size));
    } else if (below(16) == 0) {
      return access.ClearField(&message, field);
    }
    if (field->message_type() == nullptr) return set_value(message, field, index);
    mutate(index < 0 ? *access.MutableMessage(&message, field)
                     : *access.MutableRepeatedMessage(&message, field, index));
  }

 private:
  using Field = google::protobuf::FieldDescriptor;
  using Message = google::protobuf::Message;

  uint64_t below(uint64_t limit) { return random_() % limit; }

  // Most of a recording is in its processes, which are one field among many.
  const Field* choose_field(const Message& message) {
    const auto& type = *message.GetDescriptor();
    const Field* processes = type.FindFieldByName("processes");
    if (processes != nullptr && below(2) == 0) return processes;
    return type.field(static_cast<int>(below(type.field_count())));
  }

  uint64_t number() {
    const uint64_t power = uint64_t{1} << below(64);
    return std::array{below(4), below(16), power, power - 1, ~below(2), random_()}.at(below(6));
  }

  std::string text(std::string old) {
    constexpr size_t kRoom = 16;
    const size_t size = old.size();
    old.resize(size + kRoom);
    old.resize(LLVMFuzzerMutate(reinterpret_cast<uint8_t*>(old.data()), size, old.size()));
    // Invalid UTF-8 would not parse again.
    std::erase_if(old, [](char byte) { return (byte & 0x80) != 0; });
    return below(8) == 0 ? old + "\xc3\xa9" : old;
  }

  void append(Message& message, const Field* field) {
    const auto& access = *message.GetReflection();
    const int size = access.FieldSize(message, field);
    if (field->message_type() != nullptr) {
      Message& added = *access.AddMessage(&message, field);
      if (size > 0) added.CopyFrom(access.GetRepeatedMessage(message, field, size - 1));
      mutate(added);
    } else if (field->cpp_type() == Field::CPPTYPE_STRING) {
      access.AddString(&message, field, text(""));
    } else if (field->cpp_type() == Field::CPPTYPE_UINT32) {
      access.AddUInt32(&message, field, below(16));
    }
  }

  void set_value(Message& message, const Field* field, int index) {
    const auto& access = *message.GetReflection();
    if (index >= 0) {
      if (field->cpp_type() == Field::CPPTYPE_STRING) {
        access.SetRepeatedString(&message, field, index,
                                 text(access.GetRepeatedString(message, field, index)));
      } else if (field->cpp_type() == Field::CPPTYPE_UINT32) {
        access.SetRepeatedUInt32(&message, field, index, below(16));
      }
      return;
    }
    switch (field->cpp_type()) {
      case Field::CPPTYPE_STRING:
        return access.SetString(&message, field, text(access.GetString(message, field)));
      case Field::CPPTYPE_UINT32: return access.SetUInt32(&message, field, number());
      case Field::CPPTYPE_UINT64: return access.SetUInt64(&message, field, number());
      case Field::CPPTYPE_INT64: return access.SetInt64(&message, field, number());
      case Field::CPPTYPE_DOUBLE: return access.SetDouble(&message, field, number());
      case Field::CPPTYPE_BOOL: return access.SetBool(&message, field, below(2) == 0);
      case Field::CPPTYPE_ENUM:
        return access.SetEnumValue(&message, field, below(field->enum_type()->value_count() + 1));
      default: return;
    }
  }

  std::mt19937_64 random_;
};

}  // namespace alloctrace::fuzz
