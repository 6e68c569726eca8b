#pragma once

#include "daemon/server/config.h"
#include "daemon/server/config_file.h"

namespace alloctrace::server {

// The [dumps] section.
void read_dumps(ConfigSection& section, Config& config);

}  // namespace alloctrace::server
