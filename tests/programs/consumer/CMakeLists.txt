cmake_minimum_required(VERSION 3.19)
project(consumer C CXX)
find_package(tbe 0.1 REQUIRED)

foreach(library tbe tbe_static)
  add_executable(c_${library} quickstart.c)
  add_executable(cpp_${library} server.cpp)
  target_link_libraries(c_${library} PRIVATE tbe::${library})
  target_link_libraries(cpp_${library} PRIVATE tbe::${library})
endforeach()

add_executable(without_libtorch without_libtorch.cpp)
target_link_libraries(without_libtorch PRIVATE tbe::torch)
