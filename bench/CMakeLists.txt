find_package(OpenMP REQUIRED COMPONENTS C)

add_executable(evenstep-bench
  bandwidth.c main.c memory.c report.c settings.c step_cases.c suite_idle.c suite_step.c
  tensor_list.c timing.c workloads.c)
target_compile_definitions(evenstep-bench PRIVATE _GNU_SOURCE)
target_link_libraries(evenstep-bench PRIVATE evenstep::evenstep OpenMP::OpenMP_C m)

# Nothing is timed in a test. Listing builds every workload, which checks its counts.
add_test(NAME bench_list COMMAND evenstep-bench --device cpu --workloads * --list)
