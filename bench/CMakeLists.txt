find_package(OpenMP REQUIRED COMPONENTS C)

add_executable(evenstep-bench
  bandwidth.c direct_blas.c loops.c main.c memory.c primitive_cases.c pytorch.c report.c settings.c
  step_cases.c suite_files.c suite_idle.c suite_primitives.c suite_scaling.c suite_step.c
  tensor_list.c timing.c workloads.c)
target_compile_definitions(evenstep-bench PRIVATE _GNU_SOURCE)
target_link_libraries(evenstep-bench PRIVATE
  evenstep::evenstep OpenMP::OpenMP_C ${CMAKE_DL_LIBS} m)

# The program looks for it in its own folder, so the two can be copied to another machine.
configure_file(time_pytorch.py . COPYONLY)

# Nothing is timed in a test. Listing builds every workload, which checks its counts.
add_test(NAME bench_list COMMAND evenstep-bench --device cpu --workloads * --list)
