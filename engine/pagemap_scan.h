#pragma once

#include <optional>

#include "model/events.h"

namespace alloctrace::engine {

// Which of the pages that `image` samples are anonymous and in RAM. It faults nothing in. Nothing
// if the process has gone.
std::optional<model::PagemapScan> scan_pagemap(uint32_t process, model::ImageId image);

}  // namespace alloctrace::engine
