#pragma once

#include <span>

#include "proto/recording.pb.h"
#include "symbolizer/module_source.h"
#include "symbolizer/worker.h"

namespace alloctrace::symbolizer {

// Gives each frame its locations or the reason that it has none, and each module its `names`,
// `debug_file`, `problem` and `package`. `sources` has one entry for each module. The caller has
// set build IDs and ELF addresses, and has marked the frames of files that it could not read.
// Names that the recording already has are replaced only by better ones.
void name_frames(proto::Recording& recording, std::span<const ModuleSource> sources,
                 const DebugSearch& search, Worker& worker);

}  // namespace alloctrace::symbolizer
