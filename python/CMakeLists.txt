add_library(tbe_torch MODULE native/direct.c native/threads.c)
target_include_directories(tbe_torch PRIVATE ${PROJECT_SOURCE_DIR}/include)

# The two libraries of a wheel, which can hold no symbolic links. pip adds the Python files.
install(PROGRAMS $<TARGET_FILE:tbe> RENAME libtbe.so
        DESTINATION densetbe COMPONENT python EXCLUDE_FROM_ALL)
install(TARGETS tbe_torch DESTINATION densetbe COMPONENT python EXCLUDE_FROM_ALL)

# tbe_stage_package(FOLDER LIBRARY): the package as a wheel would install it, for PYTHONPATH. It
# needs neither pip nor a network, and compiles nothing a second time.
function(tbe_stage_package folder library)
  set(package ${PROJECT_BINARY_DIR}/${folder}/densetbe)
  add_custom_target(tbe_${folder} ALL
    COMMAND ${CMAKE_COMMAND} -E rm -rf ${package}
    COMMAND ${CMAKE_COMMAND} -E copy_directory ${PROJECT_SOURCE_DIR}/python/densetbe ${package}
    COMMAND ${CMAKE_COMMAND} -E copy $<TARGET_FILE:${library}> ${package}/libtbe.so
    COMMAND ${CMAKE_COMMAND} -E copy $<TARGET_FILE:tbe_torch> ${package}
    DEPENDS ${library} tbe_torch)
endfunction()

tbe_stage_package(package tbe)
