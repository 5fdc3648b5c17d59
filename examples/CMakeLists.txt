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
