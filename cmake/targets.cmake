# How every target of the project is declared. Test fixtures do not use these settings: they
# must stay free of sanitizers to be traced.

# Knowledge of a processor lives in headers under arch/${ALLOCTRACE_ARCH}/, which each arch.h picks,
# and in sources named *_${CMAKE_SYSTEM_PROCESSOR}.cc.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  set(ALLOCTRACE_ARCH x86)
else()
  message(FATAL_ERROR "alloctrace runs only on x86_64, not on ${CMAKE_SYSTEM_PROCESSOR}")
endif()

find_program(CCACHE_PROGRAM ccache)
if(CCACHE_PROGRAM)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE_PROGRAM})
endif()

add_library(alloctrace_settings INTERFACE)
target_include_directories(alloctrace_settings INTERFACE ${PROJECT_SOURCE_DIR})
target_include_directories(alloctrace_settings SYSTEM INTERFACE ${PROJECT_BINARY_DIR}/generated)
target_compile_options(alloctrace_settings INTERFACE
  -Wall -Wextra -Wshadow -Werror -Wno-missing-field-initializers
  $<$<CXX_COMPILER_ID:GNU>:-Wno-restrict>) # GCC 12 warns wrongly inside std::string
target_link_options(alloctrace_settings INTERFACE -Wl,--as-needed)
if(ALLOCTRACE_SANITIZERS)
  target_compile_options(alloctrace_settings INTERFACE
    -fsanitize=${ALLOCTRACE_SANITIZERS} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  target_link_options(alloctrace_settings INTERFACE -fsanitize=${ALLOCTRACE_SANITIZERS})
endif()

# Nothing is compiled until the includes have been found to keep to the layout.
alloctrace_product_sources(product_sources ${PROJECT_SOURCE_DIR} CONFIGURE_DEPENDS)
add_custom_command(OUTPUT layout.checked
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR}
    -P ${CMAKE_CURRENT_LIST_DIR}/check_layout.cmake
  COMMAND ${CMAKE_COMMAND} -E touch layout.checked
  DEPENDS ${product_sources} cmake/check_layout.cmake cmake/layout.cmake
  COMMENT "Checking the layout" VERBATIM)
add_custom_target(alloctrace_layout DEPENDS layout.checked)
add_dependencies(alloctrace_settings alloctrace_layout)

# Most of a full build goes into parsing the same headers for every file. A unity build parses them
# once for each target, in which names in anonymous namespaces must therefore be unique.
function(alloctrace_unite target)
  if(ALLOCTRACE_UNITY)
    set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
    # GCC takes the included files for headers.
    target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
  endif()
endfunction()

# alloctrace_library(NAME DEPENDENCY...): every .cc file in and below this folder, but for main.cc
# and those of other processors.
function(alloctrace_library name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
  file(GLOB_RECURSE own_processor *_${CMAKE_SYSTEM_PROCESSOR}.cc)
  list(FILTER sources EXCLUDE REGEX "(/main|_x86_64|_aarch64)\\.cc$")
  add_library(alloctrace_${name} STATIC ${sources} ${own_processor})
  alloctrace_unite(alloctrace_${name})
  target_link_libraries(alloctrace_${name} PUBLIC alloctrace_settings ${ARGN})
endfunction()

# alloctrace_guest_test(NAME DEPENDENCY...): one GoogleTest program from this folder's .cc files.
# ctest does not know of it: it is for tests that only scripts/test-guest may run.
function(alloctrace_guest_test name)
  file(GLOB sources CONFIGURE_DEPENDS *.cc)
  add_executable(${name}_tests ${sources})
  alloctrace_unite(${name}_tests)
  set_target_properties(${name}_tests PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  target_compile_options(${name}_tests PRIVATE -O0) # compiles in half the time
  target_link_libraries(${name}_tests PRIVATE alloctrace_test_support ${ARGN})
endfunction()

# alloctrace_test(NAME DEPENDENCY...): the same, with its tests given to ctest. Suites named Newer*
# need a runtime that Debian lacks, and are left to scripts/test-runtimes.
function(alloctrace_test name)
  alloctrace_guest_test(${name} ${ARGN})
  gtest_discover_tests(${name}_tests TEST_PREFIX ${name}. DISCOVERY_MODE PRE_TEST TEST_FILTER -Newer*
    PROPERTIES LABELS ${name} TIMEOUT 300)
endfunction()
