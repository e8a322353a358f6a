# Gives the targets stridewise::stridewise (shared) and stridewise::static.
if(TARGET stridewise::stridewise)
  return()
endif()

include(CMakeFindDependencyMacro)
find_dependency(Threads)
get_filename_component(_sw_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)

add_library(stridewise::stridewise SHARED IMPORTED)
set_target_properties(stridewise::stridewise PROPERTIES
  IMPORTED_LOCATION "${_sw_prefix}/lib/libstridewise${CMAKE_SHARED_LIBRARY_SUFFIX}"
  INTERFACE_INCLUDE_DIRECTORIES "${_sw_prefix}/include")

add_library(stridewise::static STATIC IMPORTED)
set_target_properties(stridewise::static PROPERTIES
  IMPORTED_LOCATION "${_sw_prefix}/lib/libstridewise.a"
  INTERFACE_INCLUDE_DIRECTORIES "${_sw_prefix}/include"
  INTERFACE_LINK_LIBRARIES "Threads::Threads;${CMAKE_DL_LIBS};m")

unset(_sw_prefix)
