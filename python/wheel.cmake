# What pip's build adds to the package's libraries: the command, and the choice of what to install.
option(TBE_PORTABLE_WHEEL "Prepare for auditwheel, as `make wheel` does" OFF)

# The same command, over the package's copy of the library.
target_include_directories(tbe_command PRIVATE ${PROJECT_SOURCE_DIR}/include)
get_target_property(libraries tbe_command LINK_LIBRARIES)
list(TRANSFORM libraries REPLACE "^tbe::tbe$" tbe_for_python)
set_target_properties(tbe_command PROPERTIES LINK_LIBRARIES "${libraries}" INSTALL_RPATH $ORIGIN)

set(in_the_wheel COMPONENT python EXCLUDE_FROM_ALL)
install(TARGETS tbe_for_python tbe_native tbe_torch_for_python tbe_command
        DESTINATION densetbe ${in_the_wheel})
install(DIRECTORY ${PROJECT_SOURCE_DIR}/src/torch/include DESTINATION densetbe ${in_the_wheel})

if(NOT TBE_PORTABLE_WHEEL)
  return()
endif()

# auditwheel copies jansson in, but counts the C++ library, which CUB needs, as the system's.
get_target_property(libraries tbe LINK_LIBRARIES)
list(TRANSFORM libraries REPLACE "^-lstdc[+][+]$" -l:libstdc++.a)
set_target_properties(tbe_for_python PROPERTIES LINK_LIBRARIES "${libraries}")
# Its unused parts would ask for a newer glibc.
target_link_options(tbe_for_python PRIVATE LINKER:--as-needed,--gc-sections)

# Their licences ask for a notice in each copy.
foreach(name jansson xxhash)
  find_file(TBE_${name}_NOTICE NAMES copyright LICENSE NO_DEFAULT_PATH
            PATHS /usr/share/doc/lib${name}-dev /usr/share/licenses/${name} /usr/share/licenses/${name}-libs)
  if(TBE_${name}_NOTICE)
    get_filename_component(notice ${TBE_${name}_NOTICE} REALPATH)
    install(FILES ${notice} DESTINATION ${SKBUILD_METADATA_DIR}/licenses RENAME ${name}.txt ${in_the_wheel})
  else()
    message(WARNING "The wheel lacks the licence of ${name}: add it before you pass the wheel on")
  endif()
endforeach()
