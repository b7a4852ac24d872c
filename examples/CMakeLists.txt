add_executable(quickstart quickstart.c)
target_link_libraries(quickstart PRIVATE tbe::tbe)

# A function, as the tests build it once more over their CUDA emulator.
function(add_recommender name library)
  set(sources recommend.c arguments.c mirrored.c
      ratings/csv.c ratings/dataset.c ratings/generated.c ratings/movielens.c ratings/support.c)
  list(TRANSFORM sources PREPEND ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/)
  add_executable(${name} ${sources})
  target_link_libraries(${name} PRIVATE ${library} m)
endfunction()

add_recommender(recommend tbe::tbe)
