#include "inprocess/message.h"

#include <errno.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

void print_message(const char* message) {
  static const char prefix[] = "liballoctrace.so: ";
  const int saved = errno;
  const struct iovec parts[] = {
      {(void*)prefix, sizeof prefix - 1}, {(void*)message, strlen(message)}, {"\n", 1}};
  (void)!writev(STDERR_FILENO, parts, 3);
  errno = saved;
}
