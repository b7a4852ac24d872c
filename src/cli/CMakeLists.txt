add_executable(tbe_command
  arguments.c convert.c exits.c info.c input.c lookup.c machine.c main.c output.c progress.c
  report.c values.c verify.c ../api/text.c)
target_include_directories(tbe_command PRIVATE ..)
target_link_libraries(tbe_command PRIVATE tbe::tbe m)

# It finds the library wherever the two are installed or moved together.
file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(tbe_command PROPERTIES
  OUTPUT_NAME tbe RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR} INSTALL_RPATH "$ORIGIN/${bin_to_lib}")
install(TARGETS tbe_command)
