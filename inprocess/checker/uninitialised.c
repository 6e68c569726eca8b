// Real data can match the pattern by chance, so a match must be too long for that. A structure's
// padding is often 3 or 4 bytes, and those count only while the process has written so little that
// random data would give one in fewer than one run of a thousand.
#include "inprocess/checker/uninitialised.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/uio.h>

#include "inprocess/hooked_calls.h"
#include "inprocess/recorder/stack_bounds.h"

enum {
  PATTERN_BYTES = 8,
  SHORTEST_MATCH = 3,
  ALWAYS_ENOUGH = 7,
  SMALL_WRITE_BYTES = 1 << 10,
  THREE_ARE_ENOUGH_UNTIL = 64 << 10,
  FOUR_ARE_ENOUGH_UNTIL = 16 << 20,
};

// Its bytes differ, and none is 0, 0xff or ASCII. It is new in each program, so that a file that
// holds an earlier one's is only data.
static __u8 pattern[PATTERN_BYTES];
static __u64 small_bytes_written;

void choose_pattern(void) {
  __u64 random = mix_into(LOAD(session.control->now_ns), session.number);
  for (size_t count = 0; count < PATTERN_BYTES;) {
    random = mix_into(random, 1);
    const __u8 byte = 0x80 + random % 0x7f;
    if (!memchr(pattern, byte, count)) pattern[count++] = byte;
  }
}

void fill_as_uninitialised(uintptr_t block, size_t offset, size_t bytes) {
  __u8* place = (__u8*)block;
  const size_t end = filled_bytes(bytes);
  for (; offset < end && offset % PATTERN_BYTES; ++offset)
    place[offset] = pattern[offset % PATTERN_BYTES];
  __u64 word;
  __builtin_memcpy(&word, pattern, sizeof word);
  for (; offset + PATTERN_BYTES <= end; offset += PATTERN_BYTES) *(__u64*)(place + offset) = word;
  for (; offset < end; ++offset) place[offset] = pattern[offset % PATTERN_BYTES];
}

static size_t enough_for_padding(size_t bytes) {
  if (bytes > SMALL_WRITE_BYTES) return ALWAYS_ENOUGH;
  const __u64 written = ADD(small_bytes_written, bytes);
  return written < THREE_ARE_ENOUGH_UNTIL ? 3 : written < FOUR_ARE_ENOUGH_UNTIL ? 4 : ALWAYS_ENOUGH;
}

// A long match may have been copied to any place. Padding lies as it was filled, and ends where a
// field or a structure may begin. Sets the error's offset, from `data`, and its bytes.
static bool find_pattern(const __u8* data, size_t bytes, struct heap_error* error) {
  const size_t padding = enough_for_padding(bytes);
  for (size_t at = 0; at < bytes; ++at) {
    if (data[at] < 0x80) continue;
    size_t phase = 0;
    while (phase < PATTERN_BYTES && pattern[phase] != data[at]) ++phase;
    if (phase == PATTERN_BYTES) continue;
    size_t end = at + 1;
    while (end < bytes && data[end] == pattern[(phase + end - at) % PATTERN_BYTES]) ++end;
    const uintptr_t start = (uintptr_t)data + at;
    const uintptr_t aligned_end = ((uintptr_t)data + end) & -(uintptr_t)sizeof(int);
    if (end - at < ALWAYS_ENOUGH &&
        (start % PATTERN_BYTES != phase || aligned_end < start + padding))
      continue;
    error->offset = (__s64)at;
    error->bytes = end - at;
    return true;
  }
  return false;
}

// A block that the program is writing out stays where it is, but its neighbours may not.
static uintptr_t find_live_block(uintptr_t address, union block_facts* facts) {
  begin_inspecting_blocks();
  const uintptr_t block = find_block(address, facts);
  end_inspecting_blocks();
  return block && facts->state == BLOCK_LIVE ? block : 0;
}

// Only what is known to be mapped is read: a program may count on EFAULT, as one does that writes
// a byte to learn whether a page is readable.
static bool check_bytes(struct checked_call* call, uintptr_t start, size_t bytes) {
  union block_facts facts;
  const uintptr_t block =
      bytes < SHORTEST_MATCH || is_on_own_stack(start) ? 0 : find_live_block(start, &facts);
  if (!block) return false;
  const size_t left = block + facts.bytes - start;
  struct heap_error error = {.kind = HEAP_UNINITIALISED_OUTPUT};
  if (!find_pattern((const __u8*)start, bytes < left ? bytes : left, &error)) return false;
  error.offset += (__s64)(start - block);
  report_error(call, block, error);
  return true;
}

static bool is_on_stack_or_heap(const void* place, size_t bytes) {
  const uintptr_t start = (uintptr_t)place;
  if (is_on_own_stack(start)) return is_on_own_stack(start + bytes - 1);
  union block_facts facts;
  const uintptr_t block = find_live_block(start, &facts);
  return block && start + bytes <= block + facts.bytes;
}

static bool check_vectors(struct checked_call* call, const struct iovec* vectors, size_t count) {
  if (count - 1 >= UIO_MAXIOV || !is_on_stack_or_heap(vectors, count * sizeof *vectors))
    return false;
  for (size_t i = 0; i < count; ++i) {
    if (check_bytes(call, (uintptr_t)vectors[i].iov_base, vectors[i].iov_len)) return true;
  }
  return false;
}

// musl's counts are 32 bits, and leave the rest of their words as they were.
static bool check_message(struct checked_call* call, const struct msghdr* message) {
  return is_on_stack_or_heap(message, sizeof *message) &&
         check_vectors(call, message->msg_iov, (__u32)message->msg_iovlen);
}

static bool has_descriptor(FILE* stream) {
  const int saved = errno;
  const int fd = fileno(stream);
  errno = saved;
  return fd >= 0;
}

void check_output(struct checked_call* call) {
  const struct probe_site site = call->hook->site;
  const uintptr_t data = call->frame->arguments[site.pointer_argument];
  const __u64 count = requested_bytes(call->frame, site);
  extend_own_stack((uintptr_t)call->frame);
  if (site.result == OUTPUT_BYTES || (site.result == OUTPUT_STREAM && count != 0 &&
                                      has_descriptor((FILE*)call->frame->arguments[4])))
    check_bytes(call, data, count);
  if (site.result == OUTPUT_VECTORS) check_vectors(call, (const void*)data, (__u32)count);
  if (site.result == OUTPUT_MESSAGE) check_message(call, (const void*)data);
  for (__u32 i = 0; site.result == OUTPUT_MESSAGES && i < (__u32)count && i < UIO_MAXIOV; ++i) {
    if (check_message(call, &((const struct mmsghdr*)data)[i].msg_hdr)) break;
  }
}
