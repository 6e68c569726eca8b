pkg_check_modules(LIBBPF REQUIRED IMPORTED_TARGET libbpf>=1.1)
alloctrace_library(ebpf alloctrace_bpf alloctrace_engine PkgConfig::LIBBPF)
