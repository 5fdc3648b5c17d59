# Any compiler builds it, so that it is linted. tools/check-fuzzer.sh links it with libFuzzer.
add_library(evenstep_fuzz_target OBJECT load.c)
target_link_libraries(evenstep_fuzz_target PUBLIC evenstep::static)

if(CMAKE_C_FLAGS MATCHES "fuzzer-no-link")
  add_executable(evenstep_fuzz_load)
  target_link_libraries(evenstep_fuzz_load PRIVATE evenstep_fuzz_target -fsanitize=fuzzer)
  # It runs the scalar loops. Instrumented, the others take clang many minutes.
  foreach(kernels avx2_f32 avx2_f64 avx512_f32 avx512_f64 neon_f32 neon_f64)
    if(TARGET evs_${kernels})
      target_compile_options(evs_${kernels} PRIVATE -fno-sanitize=all)
    endif()
  endforeach()
endif()
