#include "daemon/model/stack_table.h"

#include <absl/hash/hash.h>

#include <tuple>

namespace alloctrace::model {
namespace {

constexpr size_t kMeanFramesAllowed = 64;  // bounds the memory of very deep stacks too

// The keys of a map whose values number its entries from 0, in that order.
template <class Map>
std::vector<const typename Map::key_type*> in_order(const Map& map) {
  std::vector<const typename Map::key_type*> keys(map.size());
  for (const auto& [key, index] : map) keys[index] = &key;
  return keys;
}

}  // namespace

StackId StackTable::intern(const AddressSpace& space, const RawStack& stack) {
  // Most events repeat a stack, so 64 bits of hash stand in for translating each frame again.
  const std::string_view bytes(reinterpret_cast<const char*>(stack.addresses.data()),
                               stack.addresses.size_bytes());
  const std::pair<uint64_t, uint64_t> key(
      space.version(), absl::HashOf(absl::string_view(bytes.data(), bytes.size()),
                                    stack.allocator_frames, stack.end));
  if (const auto known = by_addresses_.find(key); known != by_addresses_.end()) {
    return known->second;
  }

  const bool full =
      stacks_.size() >= max_stacks_ || frames_held_ / kMeanFramesAllowed >= max_stacks_;
  if (full && frames_.size() >= max_stacks_) return overflow();
  Stack fixed{.allocator_frames = stack.allocator_frames, .end = stack.end};
  fixed.frames.reserve(stack.addresses.size());
  for (const uint64_t address : stack.addresses) {
    fixed.frames.push_back(intern_frame(space, {address}));
  }
  const StackId id = full && !stacks_.contains(fixed) ? overflow() : add(std::move(fixed));

  // Entries of address spaces that have since changed would pile up.
  if (by_addresses_.size() > 2 * stacks_.size() + 65536) by_addresses_.clear();
  by_addresses_.emplace(key, id);
  return id;
}

StackId StackTable::overflow() { return add({.end = proto::Stack::END_TABLE_FULL}); }

StackId StackTable::add(Stack stack) {
  const auto [entry, added] = stacks_.try_emplace(std::move(stack), stacks_.size());
  if (added) frames_held_ += entry->first.frames.size();
  return entry->second;
}

StackTable::FrameId StackTable::intern_frame(const AddressSpace& space, RuntimeAddress address) {
  static const CodeRef kUnknown;
  const auto position = space.locate(address).value_or(CodePosition{&kUnknown, {address.value}});
  const uint32_t module = modules_.try_emplace(*position.code, modules_.size()).first->second;
  return frames_.try_emplace(Frame(module, position.offset.value), frames_.size()).first->second;
}

std::vector<CodeRef> StackTable::write(proto::Recording& recording) const {
  std::vector<CodeRef> code;
  for (const CodeRef* source : in_order(modules_)) {
    proto::Module* module = recording.add_modules();
    module->set_kind(*source ? (*source)->kind : proto::Module::KIND_UNKNOWN);
    module->set_path(*source ? (*source)->path : "[unknown]");
    code.push_back(*source);
  }
  for (const Frame* source : in_order(frames_)) {
    proto::Frame* frame = recording.add_frames();
    frame->set_module(source->first);
    frame->set_file_offset(source->second);
  }
  for (const Stack* source : in_order(stacks_)) {
    proto::Stack* stack = recording.add_stacks();
    stack->mutable_frames()->Add(source->frames.begin(), source->frames.end());
    stack->set_allocator_frames(source->allocator_frames);
    stack->set_end(source->end);
  }
  return code;
}

}  // namespace alloctrace::model
