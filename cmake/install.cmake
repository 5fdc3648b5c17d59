# What `cmake --install` gives: the header, both libraries, a CMake package and a pkg-config file.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

# What the static library needs, as plain flags. Its user may have another compiler, with another
# OpenMP, or may not have enabled C or CUDA, so CMake's imported targets would not do.
set(static_needs)
foreach(library IN LISTS system_libraries)
  if(library STREQUAL "OpenMP::OpenMP_C")
    foreach(name IN LISTS OpenMP_C_LIB_NAMES)
      get_filename_component(folder "${OpenMP_${name}_LIBRARY}" DIRECTORY)
      if(NOT folder IN_LIST CMAKE_C_IMPLICIT_LINK_DIRECTORIES)
        list(APPEND static_needs -L${folder})
      endif()
      list(APPEND static_needs -l${name})
    endforeach()
  elseif(library STREQUAL "CUDA::cudart_static")
    get_filename_component(folder "${CUDA_cudart_static_LIBRARY}" DIRECTORY)
    list(APPEND static_needs -L${folder} -lcudart_static -lrt -lpthread -ldl)
  elseif(library STREQUAL "Threads::Threads")
    list(APPEND static_needs -lpthread)
  elseif(TARGET ${library})
    get_target_property(file ${library} LOCATION)
    list(APPEND static_needs ${file})
  elseif(IS_ABSOLUTE ${library})
    list(APPEND static_needs ${library})
  else()
    list(APPEND static_needs -l${library})
  endif()
endforeach()
if(hip_run_path)
  list(APPEND static_needs -Wl,-rpath,${hip_run_path})
endif()
target_link_libraries(evenstep_static INTERFACE "$<INSTALL_INTERFACE:${static_needs}>")

set_target_properties(evenstep_static PROPERTIES EXPORT_NAME static)
install(FILES ${PROJECT_SOURCE_DIR}/include/evenstep.h TYPE INCLUDE)
install(TARGETS evenstep evenstep_static EXPORT evenstep
  INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/evenstep)
install(EXPORT evenstep NAMESPACE evenstep:: FILE evenstep-targets.cmake
  DESTINATION ${package_folder})
write_basic_package_version_file(evenstep-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${CMAKE_CURRENT_LIST_DIR}/evenstep-config.cmake
  ${CMAKE_CURRENT_BINARY_DIR}/evenstep-config-version.cmake DESTINATION ${package_folder})

# Paths are relative to the file, so that `cmake --install --prefix` and a later move both work.
file(RELATIVE_PATH include_folder
  ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
list(JOIN static_needs " " static_flags)
configure_file(${CMAKE_CURRENT_LIST_DIR}/evenstep.pc.in evenstep.pc @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/evenstep.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
