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

# A program of the C guide, as it stands under its heading. A comment after its last printf states
# the number that its output ends with.
function(add_guide_test name heading)
  set(guide ${PROJECT_SOURCE_DIR}/docs/c-guide.md)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${guide})
  file(READ ${guide} page)
  set(program "[^`]*printf[^\n]*/\\* ([0-9]+)\\.([0-9]+) \\*/[^`]*")
  if(NOT page MATCHES "\n## ${heading}\n[^#]*```c\n(${program})```")
    message(FATAL_ERROR
      "${guide} has no C program under '${heading}' with its output in a comment after printf")
  endif()
  file(GENERATE OUTPUT ${name}.c CONTENT "${CMAKE_MATCH_1}")
  add_executable(${name} ${CMAKE_CURRENT_BINARY_DIR}/${name}.c)
  target_link_libraries(${name} PRIVATE evenstep::evenstep)
  add_test(NAME ${name} COMMAND ${name})
  set_tests_properties(${name} PROPERTIES
    PASS_REGULAR_EXPRESSION "(^| )${CMAKE_MATCH_2}\\.${CMAKE_MATCH_3}\n$")
endfunction()

if(EVS_TESTS)
  add_guide_test(c_guide_loop "A whole training loop")
  add_guide_test(c_guide_step "A step on the GPU")
endif()
