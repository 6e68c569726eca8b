// LD_PRELOAD and its like name the host's libraries, which may need a newer libc than the bundled
// one. The launcher hides them from the loader, and restore_variables.c brings them back for the
// commands that `run` starts.
#pragma once

enum { HIDDEN_L = '\1' };

static inline void change_loader_variables(char** environment, char from, char to) {
  for (char** entry = environment; *entry; entry++) {
    if ((*entry)[0] == from && (*entry)[1] == 'D' && (*entry)[2] == '_') (*entry)[0] = to;
  }
}
