pkg_check_modules(LIBBPF REQUIRED IMPORTED_TARGET libbpf>=1.1)
alloctrace_library(kernel alloctrace_base alloctrace_bpf alloctrace_proto PkgConfig::LIBBPF)
