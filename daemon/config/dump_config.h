#pragma once

#include "daemon/config/config.h"
#include "daemon/config/config_file.h"

namespace alloctrace::daemon {

// The [dumps] section.
void read_dumps(ConfigSection& section, Config& config);

}  // namespace alloctrace::daemon
