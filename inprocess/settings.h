#pragma once

#include <stdint.h>

// The mean bytes between samples. It is read once, from ALLOCTRACE_SAMPLE_BYTES.
uint32_t sample_interval(void);
