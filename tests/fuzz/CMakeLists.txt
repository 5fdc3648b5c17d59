# Any compiler builds it, so that it is linted. tools/check-fuzzer.sh links it with libFuzzer.
add_library(evenstep_fuzz_target OBJECT load.c)
target_link_libraries(evenstep_fuzz_target PUBLIC evenstep::static)

if(CMAKE_C_FLAGS MATCHES "fuzzer-no-link")
  add_executable(evenstep_fuzz_load)
  target_link_libraries(evenstep_fuzz_load PRIVATE evenstep_fuzz_target -fsanitize=fuzzer)
endif()
