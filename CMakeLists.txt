cmake_minimum_required(VERSION 3.25)
project(alloctrace VERSION 0.1.0 LANGUAGES C CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS ON) # for __int128
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

set(ALLOCTRACE_SANITIZERS "" CACHE STRING "Value for -fsanitize=, such as address,undefined")
option(BUILD_TESTING "Build the tests" ON)
option(ALLOCTRACE_UNITY "Compile each target as one file, which makes a full build much faster" OFF)

find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
find_package(ZLIB REQUIRED)
find_package(Protobuf REQUIRED)
find_package(absl REQUIRED)
find_package(fmt REQUIRED)
find_package(spdlog REQUIRED)
find_package(tl-expected REQUIRED)
pkg_check_modules(RE2 REQUIRED IMPORTED_TARGET re2)

include(cmake/static_libraries.cmake)
include(cmake/layout.cmake)
include(cmake/targets.cmake)

foreach(folder ${ALLOCTRACE_FOLDERS})
  if(EXISTS ${PROJECT_SOURCE_DIR}/${folder}/CMakeLists.txt) # abi/ is only headers
    add_subdirectory(${folder})
  endif()
endforeach()
add_subdirectory(packaging)

if(BUILD_TESTING)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(bench)
endif()
