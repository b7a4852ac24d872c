# The CPU's instruction sets. The list below feeds the build, the dispatch, `tbe info` and the tests.
include(CheckSymbolExists)

# instruction_set(NAME ...) compiles src/cpu/isa/NAME.c, which defines tbe_NAME_kernels.
#   TARGET     the macro by which a compiler says that it builds for this set's processors
#   FLAGS      for that one file, so that the library still loads on a processor without the set
#   DETECT     a function of src/cpu/isa/detect.c, unless every such processor has the set
#   NEEDS      what a message says that a machine lacks
#   BRIEF      it runs only the suites of sums and steps, as another set covers the rest
#
# It sets TBE_<NAME>_FLAGS and TBE_<NAME>_BRIEF, and adds to TBE_INSTRUCTION_SETS if it is built.
function(instruction_set name)
  cmake_parse_arguments(isa BRIEF "TARGET;DETECT;NEEDS" FLAGS ${ARGN})
  if(isa_TARGET)
    check_symbol_exists(${isa_TARGET} "" TBE_HAS${isa_TARGET})
    if(NOT TBE_HAS${isa_TARGET})
      set(foreign_sets "${foreign_sets} X(${name}, \"${isa_NEEDS}\")" PARENT_SCOPE)
      return()
    endif()
  endif()
  if(NOT isa_DETECT)
    set(isa_DETECT NULL)
  endif()
  set(built_sets "${built_sets} X(${name}, \"${isa_NEEDS}\", ${isa_DETECT})" PARENT_SCOPE)
  set(TBE_INSTRUCTION_SETS ${TBE_INSTRUCTION_SETS} ${name} PARENT_SCOPE)
  string(TOUPPER ${name} upper)
  set(TBE_${upper}_FLAGS ${isa_FLAGS} PARENT_SCOPE)
  set(TBE_${upper}_BRIEF ${isa_BRIEF} PARENT_SCOPE)
endfunction()

set(TBE_INSTRUCTION_SETS "")
set(built_sets "")
set(foreign_sets "")

# From the slowest to the fastest. A layout takes the last that its processor has.
instruction_set(portable)
instruction_set(avx2 TARGET __x86_64__ FLAGS -mavx2 -mfma -mf16c
                DETECT tbe_has_avx2 NEEDS "AVX2, FMA or F16C")
instruction_set(avx512 TARGET __x86_64__ FLAGS ${TBE_AVX2_FLAGS} -mavx512f -mavx512bw -mavx512dq -mavx512vl
                -mprefer-vector-width=512
                DETECT tbe_has_avx512 NEEDS "AVX-512 F, BW, DQ or VL" BRIEF)
instruction_set(neon TARGET __AARCH64EL__ NEEDS "aarch64's NEON")

list(JOIN TBE_INSTRUCTION_SETS ", " built_names)
string(REGEX REPLACE ", ([^,]*)$" " or \\1" built_names "${built_names}")
configure_file(${CMAKE_CURRENT_LIST_DIR}/instruction_sets.h.in include/generated/instruction_sets.h @ONLY)
include_directories(${PROJECT_BINARY_DIR}/include)
