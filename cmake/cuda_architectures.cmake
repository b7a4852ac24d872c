# tbe_default_architectures(NVCC RESULT): what to compile for when the user names nothing.
#
# Listed by hand, as all-major names some that nvcc 13 has dropped. Code for 80 also runs on 86 and
# 89, and 100 on 103. An entry without -real also carries PTX, which a later card compiles at first
# use: 120's serves the cards to come, and 90's those between, such as 110.
function(tbe_default_architectures nvcc result)
  set(architectures 75-real 80-real 90)
  execute_process(COMMAND ${nvcc} --list-gpu-code OUTPUT_VARIABLE known ERROR_QUIET)
  if(known MATCHES "sm_100\n")
    list(APPEND architectures 100-real)
  endif()
  if(known MATCHES "sm_120\n")
    list(APPEND architectures 120)
  endif()
  set(${result} ${architectures} PARENT_SCOPE)
endfunction()
