# Joins the page, its style, its scripts and the libraries into one C++ source file.
#   cmake -DPAGE=folder -DSCRIPTS=files -DLIBRARIES=files -DNOTICES=files -DOUTPUT=file -P this
cmake_minimum_required(VERSION 3.25)

function(read_files result)
  set(all "")
  foreach(file ${ARGN})
    file(READ ${file} text)
    string(APPEND all "${text}\n")
  endforeach()
  set(${result} "${all}" PARENT_SCOPE)
endfunction()

# The form in which a Content-Security-Policy names the only code that may run.
function(policy_hash result text)
  string(SHA256 hex "${text}")
  string(TOUPPER ${hex} hex)
  execute_process(COMMAND echo ${hex} COMMAND basenc --base16 --decode COMMAND base64
    OUTPUT_VARIABLE hash OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  set(${result} ${hash} PARENT_SCOPE)
endfunction()

read_files(style ${PAGE}/page.css)
read_files(libraries ${LIBRARIES})
read_files(own ${SCRIPTS})
read_files(notices ${NOTICES})
set(script "${libraries}(() => {\n\"use strict\";\n${own}})();\n")
string(REPLACE "--" "- -" notices "${notices}")
policy_hash(style_hash "${style}")
policy_hash(script_hash "${script}")

set(data ")page\";\nconst std::string_view kPageAfterData = R\"page(")
file(READ ${PAGE}/page.html page)
string(CONFIGURE "${page}" page @ONLY)
file(WRITE ${OUTPUT} "#include \"report/html/page_template.h\"
namespace alloctrace::report {
const std::string_view kPageBeforeData = R\"page(${page})page\";
}
")
