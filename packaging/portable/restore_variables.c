#include "packaging/portable/hidden_variables.h"

// glibc gives a constructor the arguments of main().
__attribute__((constructor)) static void restore(int count, char** arguments, char** environment) {
  (void)count;
  (void)arguments;
  change_loader_variables(environment, HIDDEN_L, 'L');
}
