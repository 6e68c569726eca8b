# What make-archive adds to an installation. None of it has a libc.
set(options -O2 -Wall -Wextra -Wshadow -Werror -ffreestanding -fno-stack-protector -fno-sanitize=all)

foreach(program alloctrace alloctraced)
  add_executable(${program}_launcher launcher.c)
  target_compile_definitions(${program}_launcher PRIVATE PROGRAM="${program}")
  target_compile_options(${program}_launcher PRIVATE -fPIE)
  target_link_options(${program}_launcher PRIVATE -static-pie)
endforeach()
add_library(restore_variables MODULE restore_variables.c)

foreach(target alloctrace_launcher alloctraced_launcher restore_variables)
  set_target_properties(${target} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR} arch/${ALLOCTRACE_ARCH})
  target_compile_options(${target} PRIVATE ${options})
  target_link_options(${target} PRIVATE -nostdlib)
  add_dependencies(product ${target})
endforeach()
