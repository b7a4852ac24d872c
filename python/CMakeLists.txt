add_library(tbe_torch_threads MODULE torch_threads.c)
target_include_directories(tbe_torch_threads PRIVATE ${PROJECT_SOURCE_DIR}/include)

# The two libraries of a wheel, which can hold no symbolic links. pip adds the Python files.
install(PROGRAMS $<TARGET_FILE:tbe> RENAME libtbe.so
        DESTINATION densetbe COMPONENT python EXCLUDE_FROM_ALL)
install(TARGETS tbe_torch_threads DESTINATION densetbe COMPONENT python EXCLUDE_FROM_ALL)

# tbe_stage_package(FOLDER LIBRARY): the package as a wheel would install it, for PYTHONPATH. It
# needs neither pip nor a network, and compiles nothing a second time.
function(tbe_stage_package folder library)
  set(package ${PROJECT_BINARY_DIR}/${folder}/densetbe)
  add_custom_target(tbe_${folder} ALL
    COMMAND ${CMAKE_COMMAND} -E rm -rf ${package}
    COMMAND ${CMAKE_COMMAND} -E copy_directory ${PROJECT_SOURCE_DIR}/python/densetbe ${package}
    COMMAND ${CMAKE_COMMAND} -E copy $<TARGET_FILE:${library}> ${package}/libtbe.so
    COMMAND ${CMAKE_COMMAND} -E copy $<TARGET_FILE:tbe_torch_threads> ${package}
    DEPENDS ${library} tbe_torch_threads)
endfunction()

tbe_stage_package(package tbe)
