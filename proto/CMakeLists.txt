file(GLOB schemas CONFIGURE_DEPENDS *.proto)
set(generated ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})
foreach(schema ${schemas})
  get_filename_component(name ${schema} NAME_WE)
  add_custom_command(OUTPUT ${generated}/proto/${name}.pb.cc ${generated}/proto/${name}.pb.h
    COMMAND protobuf::protoc -I ${PROJECT_SOURCE_DIR} --cpp_out ${generated} ${schema}
    DEPENDS ${schemas})
  list(APPEND messages ${generated}/proto/${name}.pb.cc)
endforeach()
set_source_files_properties(${messages} PROPERTIES COMPILE_OPTIONS -w)

alloctrace_library(proto alloctrace_base protobuf::libprotobuf ZLIB::ZLIB)
target_sources(alloctrace_proto PRIVATE ${messages})
