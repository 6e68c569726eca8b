#include "inprocess/settings.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "inprocess/message.h"

enum { DEFAULT_INTERVAL = 512 << 10, MAX_INTERVAL = 1 << 30 };

static const char* past_blanks(const char* text) { return text + strspn(text, " \t\r\n"); }

// Such as 4096, 64K, 1.5m or 2 MiB, whatever the locale. 0 if it is anything else, or too large.
static uint32_t parse_interval(const char* text) {
  double number = 0;
  for (text = past_blanks(text); *text >= '0' && *text <= '9' && number <= MAX_INTERVAL; ++text) {
    number = number * 10 + (*text - '0');
  }
  if (*text == '.') {
    double place = 1;
    for (++text; *text >= '0' && *text <= '9'; ++text) number += (*text - '0') * (place /= 10);
  }
  text = past_blanks(text);
  static const char units[] = "kmg";
  const char* unit = strchr(units, *text | 0x20);
  if (unit) {
    number *= 1 << 10 * (unit - units + 1);
    if ((*++text | 0x20) == 'i') ++text;
  }
  if ((*text | 0x20) == 'b') ++text;
  return *past_blanks(text) == '\0' && number <= MAX_INTERVAL ? (uint32_t)number : 0;
}

uint32_t sample_interval(void) {
  static _Atomic uint32_t known;
  uint32_t interval = known;
  if (interval) return interval;
  if (!environ) return DEFAULT_INTERVAL;  // libc has not started yet
  const char* text = secure_getenv("ALLOCTRACE_SAMPLE_BYTES");
  interval = text && *text ? parse_interval(text) : DEFAULT_INTERVAL;
  if (!interval) {
    print_message("ALLOCTRACE_SAMPLE_BYTES must be a size from 1 to 1G, such as 64K; using 512K");
    interval = DEFAULT_INTERVAL;
  }
  known = interval;
  return interval;
}
