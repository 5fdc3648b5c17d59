include_directories(.)

add_library(demo_parts STATIC demo/evaluate.c demo/matrix.c demo/model.c demo/recipe.c demo/text.c)
target_link_libraries(demo_parts PUBLIC evenstep::evenstep m)

add_executable(evenstep-demo demo/main.c demo/train.c)
target_link_libraries(evenstep-demo PRIVATE demo_parts)

add_test(NAME demo
  COMMAND sh ${CMAKE_CURRENT_SOURCE_DIR}/test_demo.sh $<TARGET_FILE:evenstep-demo>)

add_executable(evenstep-port-check port_check/main.c)
target_link_libraries(evenstep-port-check PRIVATE evenstep::evenstep m)
if(EVS_HAVE_CUDA)
  target_sources(evenstep-port-check PRIVATE port_check/layer_norm.cu)
  target_compile_definitions(evenstep-port-check PRIVATE HAVE_CUDA)
endif()

add_test(NAME port_check COMMAND evenstep-port-check)

add_subdirectory(sharded)

# The program of the C guide, as it stands on the page. A comment in it states what it prints.
if(EVS_TESTS)
  set(guide ${PROJECT_SOURCE_DIR}/docs/c-guide.md)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${guide})
  file(READ ${guide} page)
  if(NOT page MATCHES "```c\n([^`]*printf[^\n]*/\\* ([0-9]+)\\.([0-9]+) \\*/[^`]*)```")
    message(FATAL_ERROR "${guide} has no C program with its output in a comment after printf")
  endif()
  file(GENERATE OUTPUT first.c CONTENT "${CMAKE_MATCH_1}")
  add_executable(evenstep-first ${CMAKE_CURRENT_BINARY_DIR}/first.c)
  target_link_libraries(evenstep-first PRIVATE evenstep::evenstep)
  add_test(NAME c_guide COMMAND evenstep-first)
  set_tests_properties(c_guide PROPERTIES
    PASS_REGULAR_EXPRESSION "^${CMAKE_MATCH_2}\\.${CMAKE_MATCH_3}\n$")
endif()
