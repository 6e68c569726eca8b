// Fills in a recording's Postmortem: the cause, the limits, the cgroup and the other processes.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "engine/deaths/death.h"
#include "engine/deaths/death_watch.h"
#include "proto/recording.pb.h"

namespace alloctrace::engine {

std::string name_in(const memory_facts& facts);

std::optional<proto::Postmortem::Owner> owner_of(const memory_facts& facts);

// The host, the limits, the owner and the cgroup. `cgroup_id` is the one whose limit is at issue,
// or 0 for the lowest.
void add_context(const death_note& note, uint64_t cgroup_id, proto::Postmortem& postmortem);

// Adds the largest processes under the same limit, or on the host if that ran short. Those that
// have just died count too.
void add_neighbours(DeathWatch& watch, const death_note& note, uint64_t cgroup_id,
                    proto::Postmortem& postmortem);

// The kernel's note of this very death.
std::optional<death_note> note_of_death(const DeathWatch& watch, const Death& death);

proto::Postmortem describe_death(const Death& death, const std::optional<death_note>& note,
                                 proto::Postmortem::Cause cause);

// Adds a postmortem to a capture whose target died in a way that would get a dump. If the target
// only failed, as a shell does after its command, a descendant's death is taken.
void explain_death(const DeathWatch& watch, proto::Recording& recording);

}  // namespace alloctrace::engine
