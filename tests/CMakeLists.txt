# Each file is a suite: one CTest test, and one prefix of names in the single test program.
set(suites
    context.c
    memory.c
    compatibility/defaults.c
    compatibility/interface.c
    compatibility/old_program.c
    faults/bad_optimizers.c
    faults/bad_primitives.c
    faults/eight_threads.c
    faults/properties.c
    optimizer/acceptance.c
    optimizer/allocator.c
    optimizer/averages.c
    optimizer/bad_calls.c
    optimizer/bad_files.c
    optimizer/bad_plans.c
    optimizer/bad_storage.c
    optimizer/buckets.c
    optimizer/clipping.c
    optimizer/descriptions.c
    optimizer/extremes.c
    optimizer/files.c
    optimizer/formats.c
    optimizer/given_sum.c
    optimizer/host_threads.c
    optimizer/journal.c
    optimizer/layouts.c
    optimizer/long_runs.c
    optimizer/muon_options.c
    optimizer/muon_recipes.c
    optimizer/muon_shapes.c
    optimizer/muon_shards.c
    optimizer/muon_steps.c
    optimizer/muon_storage.c
    optimizer/muon_values.c
    optimizer/muon_workspace.c
    optimizer/offload.c
    optimizer/outputs.c
    optimizer/porting.c
    optimizer/rebinding.c
    optimizer/reducing.c
    optimizer/replacing.c
    optimizer/reporting.c
    optimizer/rounding.c
    optimizer/rules.c
    optimizer/same_bits.c
    optimizer/sgd_and_lion.c
    optimizer/shards.c
    optimizer/sizes.c
    optimizer/skipping.c
    optimizer/spikes.c
    optimizer/state.c
    optimizer/stored_layouts.c
    optimizer/stored_steps.c
    primitives/checksum.c
    primitives/compare.c
    primitives/compare_cases.c
    primitives/convert.c
    primitives/convert_errors.c
    primitives/distributions.c
    primitives/fill.c
    primitives/large.c
    primitives/matmul.c
    primitives/matmul_errors.c
    primitives/norm.c
    primitives/philox.c
    primitives/repeatable.c)
if(EVS_HAVE_CUDA)
    list(APPEND suites optimizer/cuda_streams.c primitives/cuda_graphs.c)
endif()

if(NOT EVS_HAVE_JANSSON)
    message(FATAL_ERROR "The tests need Jansson; tools/setup.sh json installs it")
endif()
find_package(Threads REQUIRED)
find_path(CMOCKA_INCLUDE_DIR cmocka.h REQUIRED)
find_library(CMOCKA_LIBRARY cmocka REQUIRED)

add_executable(evenstep_tests
    ${suites}
    faults/trial.c
    optimizer/model.c
    optimizer/muon_reference.c
    optimizer/offloading.c
    optimizer/reference.c
    optimizer/storage.c
    optimizer/tensor_reference.c
    optimizer/variants.c
    primitives/inputs.c
    primitives/report.c
    support/check.c
    support/files.c
    support/hash.c
    support/ledger.c
    support/modes.c
    support/numbers.c
    support/runner.c
    support/scope.c
    support/target.c
    support/tensors.c)
target_compile_definitions(evenstep_tests PRIVATE _POSIX_C_SOURCE=200809L)
target_include_directories(evenstep_tests PRIVATE . ${CMOCKA_INCLUDE_DIR})
target_link_libraries(evenstep_tests PRIVATE
    evenstep::evenstep ${CMOCKA_LIBRARY} ${EVS_JANSSON_LIBRARY} Threads::Threads m)
if(EVS_HAVE_CUDA)
    target_sources(evenstep_tests PRIVATE support/streams.c)
    target_link_libraries(evenstep_tests PRIVATE CUDA::cudart_static)
endif()

# The suites only arrange and compare, so they are built quickly; the loops that they call are not.
set(light_suites ${suites})
list(REMOVE_ITEM light_suites optimizer/acceptance.c)
set_source_files_properties(${light_suites} PROPERTIES COMPILE_OPTIONS -Og)

# A copy of the build folder runs on a machine with a GPU but no cmocka or Jansson.
set_target_properties(evenstep_tests PROPERTIES BUILD_RPATH_USE_ORIGIN ON BUILD_RPATH "$ORIGIN")
file(GLOB runtimes "${CMOCKA_LIBRARY}.[0-9]" "${EVS_JANSSON_LIBRARY}.[0-9]")
foreach(library IN LISTS runtimes)
    configure_file(${library} . COPYONLY)
endforeach()

foreach(file IN LISTS suites)
    get_filename_component(suite ${file} NAME_WE)
    add_test(NAME ${suite} COMMAND evenstep_tests "${suite}/*")
endforeach()

add_test(NAME symbols
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/compatibility/symbols.sh ${CMAKE_NM} $<TARGET_FILE:evenstep>)

add_executable(evenstep_0_1_program compatibility/0.1/program.c)
target_link_libraries(evenstep_0_1_program PRIVATE evenstep::evenstep)
add_test(NAME program_of_0_1 COMMAND evenstep_0_1_program)

# The shared library, and a plugin that holds the static one, are closed by a program that lives on.
add_executable(evenstep_unload faults/unload.c)
target_compile_definitions(evenstep_unload PRIVATE _POSIX_C_SOURCE=200809L)
target_include_directories(evenstep_unload PRIVATE ../include)
target_link_libraries(evenstep_unload PRIVATE ${CMAKE_DL_LIBS})
add_library(evenstep_plugin MODULE install/main.c)
target_link_libraries(evenstep_plugin PRIVATE evenstep_static)
add_test(NAME unload COMMAND evenstep_unload $<TARGET_FILE:evenstep>)
add_test(NAME unload_plugin COMMAND evenstep_unload $<TARGET_FILE:evenstep_plugin>)

# These suites watch the library's host memory or change its back end, which only the static library
# lets them do.
set(heap_suites faults/growth.c faults/late_queues.c faults/out_of_memory.c)
add_executable(evenstep_heap_tests
    ${heap_suites} faults/heap.c optimizer/model.c optimizer/offloading.c optimizer/storage.c
    optimizer/variants.c support/check.c support/files.c support/hash.c support/numbers.c
    support/runner.c support/scope.c support/target.c support/tensors.c)
foreach(property COMPILE_DEFINITIONS INCLUDE_DIRECTORIES BUILD_RPATH)
    get_target_property(value evenstep_tests ${property})
    set_target_properties(evenstep_heap_tests PROPERTIES ${property} "${value}")
endforeach()
target_include_directories(evenstep_heap_tests PRIVATE ../src)
target_link_libraries(evenstep_heap_tests PRIVATE evenstep_static ${CMOCKA_LIBRARY} m)
target_link_options(evenstep_heap_tests PRIVATE
    LINKER:--wrap=evs_host_alloc,--wrap=calloc,--wrap=free)
foreach(file IN LISTS heap_suites)
    get_filename_component(suite ${file} NAME_WE)
    add_test(NAME ${suite} COMMAND evenstep_heap_tests "${suite}/*")
endforeach()
set_tests_properties(out_of_memory PROPERTIES RUN_SERIAL ON) # it takes all of a GPU's memory

add_custom_target(record_hashes
    COMMAND ${CMAKE_COMMAND} -E env EVENSTEP_TEST_PRINT_HASHES=1 EVENSTEP_TEST_TARGETS=scalar
            EVENSTEP_TEST_QUICK=0 $<TARGET_FILE:evenstep_tests> "*recorded*" > hashes.log
    COMMAND grep "^{" hashes.log | ${CMAKE_COMMAND} -E env LC_ALL=C
            sort -u -o ${CMAKE_CURRENT_SOURCE_DIR}/recorded_hashes.inc
    COMMENT "Recording the hashes of the scalar back end"
    VERBATIM)

add_test(NAME architectures COMMAND ${CMAKE_COMMAND} -DFOLDER=${CMAKE_CURRENT_BINARY_DIR}/stand-ins
  -P ${CMAKE_CURRENT_SOURCE_DIR}/install/architectures.cmake)

add_subdirectory(fuzz)
