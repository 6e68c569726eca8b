#pragma once

#include <string_view>
#include <vector>

#include "proto/recording.pb.h"

namespace alloctrace::report {

// What each module is called in rows: its file's name, or its whole path where one recording has
// different files of that name. So a program that has moved between two recordings still compares
// with itself. The last `base_modules` modules are those of a base.
std::vector<std::string_view> module_names(const proto::Recording& recording, int base_modules);

}  // namespace alloctrace::report
