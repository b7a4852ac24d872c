add_executable(quickstart quickstart.c)
target_link_libraries(quickstart PRIVATE tbe::tbe)

add_executable(serve serve.c)
target_link_libraries(serve PRIVATE tbe::tbe Threads::Threads)

add_library(ratings STATIC
  ratings/csv.c ratings/dataset.c ratings/generated.c ratings/movielens.c ratings/ranking.c
  ratings/support.c)
target_include_directories(ratings INTERFACE .)
target_link_libraries(ratings PRIVATE m)

# Objects first, as the tests link them once more over their CUDA emulator.
add_library(recommend_objects OBJECT recommend.c arguments.c)
target_link_libraries(recommend_objects PUBLIC ratings)
target_include_directories(recommend_objects PRIVATE ${PROJECT_SOURCE_DIR}/include)

add_executable(recommend)
target_link_libraries(recommend PRIVATE recommend_objects tbe::tbe m)
