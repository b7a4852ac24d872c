# Installs the libraries, the headers, the CMake package and tbe.pc. All of it can be moved.
include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/tbe)
install(TARGETS tbe tbe_static tbe_torch EXPORT tbe)
install(DIRECTORY include/tbe src/torch/include/tbe TYPE INCLUDE)
install(EXPORT tbe NAMESPACE tbe:: FILE tbe-targets.cmake DESTINATION ${package_dir})
write_basic_package_version_file(tbe-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/tbe-config.cmake ${PROJECT_BINARY_DIR}/tbe-config-version.cmake
        DESTINATION ${package_dir})

# Paths relative to tbe.pc itself, because `cmake --install --prefix` comes after this runs.
file(RELATIVE_PATH pc_to_includedir ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig
     ${CMAKE_INSTALL_FULL_INCLUDEDIR})
list(JOIN TBE_CUDA_LIBRARIES " " pc_cuda_libraries)
if(TBE_HAS_FILES) # by name, so that a static link finds the archive
  get_filename_component(jansson_folder ${TBE_JANSSON_LIBRARY} DIRECTORY)
  set(pc_file_libraries "-L${jansson_folder} -ljansson")
endif()
configure_file(cmake/tbe.pc.in tbe.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/tbe.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
