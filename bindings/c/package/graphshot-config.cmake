# Defines graphshot::graphshot, the shared library, and graphshot::static.
if(TARGET graphshot::graphshot)
  return()
endif()
get_filename_component(_graphshot_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)

add_library(graphshot::graphshot SHARED IMPORTED)
set_target_properties(graphshot::graphshot PROPERTIES
  IMPORTED_LOCATION "${_graphshot_prefix}/lib/libgraphshot.so.0"
  IMPORTED_SONAME libgraphshot.so.0
  INTERFACE_INCLUDE_DIRECTORIES "${_graphshot_prefix}/include")

add_library(graphshot::static STATIC IMPORTED)
set_target_properties(graphshot::static PROPERTIES
  IMPORTED_LOCATION "${_graphshot_prefix}/lib/libgraphshot.a"
  INTERFACE_INCLUDE_DIRECTORIES "${_graphshot_prefix}/include"
  INTERFACE_LINK_LIBRARIES "dl;pthread;m")

unset(_graphshot_prefix)
