#pragma once

#include <cstdint>
#include <deque>
#include <vector>

#include "daemon/model/ledger.h"
#include "daemon/model/stack_table.h"

namespace alloctrace::model {

// Each bound has a counter or a marked stack in the recording.
struct Limits {
  size_t processes = 200'000;
  size_t stacks = 2'000'000;
  size_t rows = 8'000'000;       // pairs of process and stack
  size_t entries = 100'000'000;  // live blocks and mappings of one process
};

// A recording whose frames are not yet named, and the code to name them from.
struct Snapshot {
  proto::Recording recording;
  std::vector<CodeRef> code;  // by module; null for the unknown one
};

// All that one capture has seen: a ledger for each image, and the stacks that they share.
class Profile {
 public:
  struct Member {
    Profile* profile;
    proto::Process facts;  // all but what the ledger and the counters give
    Ledger ledger;
    CallCounters counters_before;  // from earlier captures of the image
    CallCounters counters;
  };

  Profile(uint64_t start_ns, uint64_t sample_bytes, const Limits& limits);

  // Null when there is no room. Members keep their addresses.
  Member* add_member(uint64_t start_ns, proto::Process facts);

  void allocate(Member& member, const Caller& caller, const Allocation& allocation,
                const AddressSpace& space, const RawStack& stack);
  void remap(Member& member, const Remapping& remapping, const AddressSpace& space,
             const RawStack& stack);
  void refuse(Member& member, const Refusal& refusal, const AddressSpace& space,
              const RawStack& stack);

  proto::Losses& losses() { return losses_; }
  uint64_t start_ns() const { return start_ns_; }
  const std::deque<Member>& members() const { return members_; }

  Snapshot snapshot(uint64_t time_ns);

 private:
  StackId stack_for(const Member& member, const AddressSpace& space, const RawStack& stack);
  bool has_room(const Member& member);

  uint64_t start_ns_;
  uint64_t sample_bytes_;
  Limits limits_;
  size_t rows_ = 0;
  StackTable stacks_;
  std::deque<Member> members_;
  proto::Losses losses_;
};

}  // namespace alloctrace::model
