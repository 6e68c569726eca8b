#include "proto/recording_file.h"
