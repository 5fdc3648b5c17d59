add_executable(evenstep-demo
  demo/evaluate.c demo/main.c demo/matrix.c demo/model.c demo/text.c demo/train.c)
target_link_libraries(evenstep-demo PRIVATE evenstep::evenstep m)

add_test(NAME demo
  COMMAND sh ${CMAKE_CURRENT_SOURCE_DIR}/test_demo.sh $<TARGET_FILE:evenstep-demo>)
