#pragma once

// The thread pointer and a pthread_t both point to libc's descriptor of the thread. These are the
// offsets of its ID there, in musl 1.2, in older musl and in glibc. They are in rising order, so a
// search that finds the ID has read nothing past the descriptor.
#define THREAD_ID_OFFSETS \
  { 0x30, 0x38, 0x2d0 }
