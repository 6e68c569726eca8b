#pragma once

// Returns the function that an STT_GNU_IFUNC symbol stands for. Resolvers take no arguments here.
static inline void* call_ifunc_resolver(void* resolver) { return ((void* (*)(void))resolver)(); }
