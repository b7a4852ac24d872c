find_package(Python 3.10 QUIET COMPONENTS Interpreter Development.Module)
if(NOT Python_FOUND)
  if(SKBUILD)
    message(FATAL_ERROR "The package needs Python's headers: on Debian, install python3-dev")
  endif()
  message(STATUS "Building without the Python package: no headers of Python 3.10 or later")
  return()
endif()

# A wheel can hold no symbolic links, so its copy of the library is called libtbe.so inside too.
add_library(tbe_for_python SHARED $<TARGET_OBJECTS:tbe_objects> $<TARGET_OBJECTS:tbe_cuda_objects>)
target_link_libraries(tbe_for_python PRIVATE $<TARGET_PROPERTY:tbe,LINK_LIBRARIES>)
target_link_options(tbe_for_python PRIVATE $<TARGET_PROPERTY:tbe,LINK_OPTIONS>)
set_target_properties(tbe_for_python PROPERTIES OUTPUT_NAME tbe LINKER_LANGUAGE C)

add_library(tbe_native MODULE native/arguments.c native/functions.c native/join.c native/module.c
            native/shortcut.c native/tensors.c native/threads.c)
target_include_directories(tbe_native PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(tbe_native PRIVATE tbe_for_python Python::Module)
set_target_properties(tbe_native PROPERTIES PREFIX "" OUTPUT_NAME _native SUFFIX .abi3.so
                      C_VISIBILITY_PRESET hidden INSTALL_RPATH $ORIGIN BUILD_WITH_INSTALL_RPATH ON)

tbe_add_operator_library(tbe_torch_for_python tbe_for_python)
set_target_properties(tbe_torch_for_python PROPERTIES BUILD_WITH_INSTALL_RPATH ON)

if(SKBUILD)
  include(wheel.cmake)
endif()

# tbe_stage_package(FOLDER LIBRARY): the package as a wheel would install it, for PYTHONPATH. It
# needs neither pip nor a network, and compiles nothing a second time.
function(tbe_stage_package folder library)
  set(package ${PROJECT_BINARY_DIR}/${folder}/densetbe)
  add_custom_target(tbe_${folder} ALL
    COMMAND ${CMAKE_COMMAND} -E rm -rf ${package}
    COMMAND ${CMAKE_COMMAND} -E copy_directory ${PROJECT_SOURCE_DIR}/python/densetbe ${package}
    COMMAND ${CMAKE_COMMAND} -E copy $<TARGET_FILE:${library}> ${package}/libtbe.so
    COMMAND ${CMAKE_COMMAND} -E copy $<TARGET_FILE:tbe_native> $<TARGET_FILE:tbe_torch_for_python> ${package}
    COMMAND ${CMAKE_COMMAND} -E copy_directory ${PROJECT_SOURCE_DIR}/src/torch/include ${package}/include
    DEPENDS ${library} tbe_native tbe_torch_for_python)
endfunction()

tbe_stage_package(package tbe)
