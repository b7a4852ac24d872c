# Finds cuRAND's and NVTX's headers, which a small toolkit leaves out and PyTorch's wheels bring.
# TBE_BORROWED_HEADERS is the folder of those that came from elsewhere, if any did, and joins
# CUDAToolkit_INCLUDE_DIRS. TBE_CUDA_HEADERS_LACK says what is missing, if anything is.
set(TBE_CUDA_HEADERS "" CACHE STRING "Folders with the cuRAND and NVTX headers that the toolkit lacks")

# The include folders of NVIDIA's wheels: CUDA 13's share one, and CUDA 12's have one each.
function(tbe_list_wheel_folders result)
  set(python python3)
  if(Python_EXECUTABLE)
    set(python ${Python_EXECUTABLE})
  endif()
  execute_process(COMMAND ${python} -c "import sys; print(*filter(None, sys.path), sep=';', end='')"
                  OUTPUT_VARIABLE python_path ERROR_QUIET)
  set(folders "")
  foreach(packages IN LISTS python_path)
    foreach(wheel cu${CUDAToolkit_VERSION_MAJOR} curand nvtx cu13)
      list(APPEND folders "${packages}/nvidia/${wheel}/include")
    endforeach()
  endforeach()
  set(${result} "${folders}" PARENT_SCOPE)
endfunction()

# tbe_find_holder(RESULT HEADER FOLDER...): the first folder that has the header, or nothing.
function(tbe_find_holder result header)
  set(${result} "" PARENT_SCOPE)
  foreach(folder IN LISTS ARGN)
    if(EXISTS "${folder}/${header}")
      set(${result} "${folder}" PARENT_SCOPE)
      return()
    endif()
  endforeach()
endfunction()

set(borrowed ${PROJECT_BINARY_DIR}/borrowed_headers)
file(REMOVE_RECURSE ${borrowed}) # copies keep their times, so this causes no rebuild
set(missing "")
foreach(header curand_philox4x32_x.h nvtx3/nvToolsExt.h)
  tbe_find_holder(holder ${header} ${CUDAToolkit_INCLUDE_DIRS} ${CMAKE_C_IMPLICIT_INCLUDE_DIRECTORIES})
  if(holder)
    continue()
  endif()
  tbe_list_wheel_folders(wheel_folders)
  tbe_find_holder(holder ${header} ${TBE_CUDA_HEADERS} ${wheel_folders})
  if(holder)
    # A copy of this file or its folder alone. The wheel also holds the runtime's headers, of
    # another version, and on the include path they would hide the toolkit's.
    string(REGEX REPLACE "/.*" "" entry ${header})
    file(COPY "${holder}/${entry}" DESTINATION ${borrowed} NO_SOURCE_PERMISSIONS)
    message(STATUS "The CUDA Toolkit lacks ${header}: using the one in ${holder}")
  else()
    list(APPEND missing ${header})
  endif()
endforeach()

if(missing)
  list(JOIN missing " and " missing)
  string(CONCAT TBE_CUDA_HEADERS_LACK
         "the CUDA Toolkit lacks ${missing}, and Python has no wheel to fill in. Install cuRAND's "
         "and NVTX's headers (pip install nvidia-curand nvidia-nvtx), or name their folder in "
         "TBE_CUDA_HEADERS")
elseif(EXISTS ${borrowed})
  set(TBE_BORROWED_HEADERS ${borrowed})
  list(APPEND CUDAToolkit_INCLUDE_DIRS ${borrowed})
endif()
