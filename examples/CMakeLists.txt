add_executable(quickstart quickstart.c)
target_link_libraries(quickstart PRIVATE tbe::tbe)

add_executable(recommend recommend.c
  ratings/csv.c ratings/dataset.c ratings/generated.c ratings/movielens.c ratings/support.c)
target_link_libraries(recommend PRIVATE tbe::tbe m)
