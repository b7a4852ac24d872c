# Decides whether the library reads and writes files (TBE_HAS_FILES), which takes jansson, and
# xxHash's header.
set(TBE_FILES AUTO CACHE STRING "Build the file calls: ON, OFF, or AUTO where jansson and xxHash are found")
set(oldest_jansson 2.14)
set(oldest_xxhash 0.8) # in which XXH3's results became final

string(TOUPPER "${TBE_FILES}" wanted)
set(TBE_HAS_FILES OFF)
if(NOT wanted)
  return()
endif()

find_path(TBE_JANSSON_INCLUDE_DIR jansson.h)
find_library(TBE_JANSSON_LIBRARY jansson)
set(jansson_version 0)
if(TBE_JANSSON_LIBRARY AND EXISTS "${TBE_JANSSON_INCLUDE_DIR}/jansson.h")
  file(STRINGS ${TBE_JANSSON_INCLUDE_DIR}/jansson.h line REGEX "^#define JANSSON_VERSION ")
  string(REGEX MATCH "[0-9.]+" jansson_version "${line}")
endif()

find_path(TBE_XXHASH_INCLUDE_DIR xxhash.h)
set(xxhash_version 0)
if(EXISTS "${TBE_XXHASH_INCLUDE_DIR}/xxhash.h")
  file(STRINGS ${TBE_XXHASH_INCLUDE_DIR}/xxhash.h lines REGEX "^#define XXH_VERSION_M[AJIN]+OR ")
  string(REGEX MATCHALL "[0-9]+" numbers "${lines}")
  list(JOIN numbers . xxhash_version)
endif()

set(cause "jansson ${oldest_jansson} or later was not found (libjansson-dev on Debian)")
if(CMAKE_C_BYTE_ORDER STREQUAL BIG_ENDIAN)
  set(cause "safetensors is little-endian, and this processor is not")
elseif(jansson_version VERSION_GREATER_EQUAL oldest_jansson AND xxhash_version VERSION_LESS oldest_xxhash)
  # Also with AUTO. Release 0.1 had files on such a machine, and an upgrade must not drop them unnoticed.
  message(FATAL_ERROR "Files need xxHash ${oldest_xxhash} or later beside jansson, and it was not found. "
                      "Install it (libxxhash-dev on Debian), or build without files: TBE_FILES=OFF")
elseif(jansson_version VERSION_GREATER_EQUAL oldest_jansson)
  set(TBE_HAS_FILES ON)
  set(TBE_FILE_LIBRARIES ${TBE_JANSSON_LIBRARY})
  return()
endif()
if(wanted STREQUAL AUTO)
  message(STATUS "Building without files: ${cause}")
else()
  message(FATAL_ERROR "TBE_FILES is ${TBE_FILES}, and ${cause}")
endif()
