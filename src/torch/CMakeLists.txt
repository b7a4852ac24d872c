# libtbe_torch, over the public API alone. It needs nothing of PyTorch's to build.
add_library(tbe_torch_objects OBJECT
  arguments.c batch.c errors.c layouts.c libtorch.c lookup.c registration.c scanner.c spec.c tensors.c)
target_include_directories(tbe_torch_objects PRIVATE .. include ${PROJECT_SOURCE_DIR}/include)
target_compile_options(tbe_torch_objects PRIVATE -fexceptions) # PyTorch throws through the kernel
set_target_properties(tbe_torch_objects PROPERTIES POSITION_INDEPENDENT_CODE ON C_VISIBILITY_PRESET hidden)

# tbe_add_operator_library(NAME LIBRARY): it finds that libtbe in its own folder. It is never
# unloaded, as PyTorch keeps the address of its kernel.
function(tbe_add_operator_library name library)
  add_library(${name} SHARED $<TARGET_OBJECTS:tbe_torch_objects>)
  target_link_libraries(${name} PRIVATE ${library} Threads::Threads ${CMAKE_DL_LIBS})
  target_link_options(${name} PRIVATE LINKER:-z,nodelete)
  set_target_properties(${name} PROPERTIES OUTPUT_NAME tbe_torch LINKER_LANGUAGE C INSTALL_RPATH $ORIGIN)
endfunction()

tbe_add_operator_library(tbe_torch tbe)
add_library(tbe::torch ALIAS tbe_torch)
set_target_properties(tbe_torch PROPERTIES
  EXPORT_NAME torch VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
target_include_directories(tbe_torch INTERFACE
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
