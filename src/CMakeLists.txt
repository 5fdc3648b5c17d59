find_package(OpenMP REQUIRED COMPONENTS C)
find_package(Threads REQUIRED)

set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
include_directories(. ../include)

# The same bits everywhere: nothing is fused or approximated unless the source says so.
add_compile_options(
  "$<$<COMPILE_LANGUAGE:C>:-ffp-contract=off;-fno-fast-math;-fno-math-errno>"
  "$<$<COMPILE_LANGUAGE:CUDA>:--fmad=false;--prec-div=true;--prec-sqrt=true;--ftz=false>")

set(optimizer_sources
  accumulators.c allocate.c apply.c buckets.c create.c describe.c grad.c journal.c kernels.c open_step.c
  options.c param.c phases.c readiness.c rebind.c reduce.c regions.c replace.c replicas.c report.c
  schema.c sides.c slots.c state.c step.c step_options.c step_tables.c train_mode.c
  file/header.c file/match.c file/outline.c file/pack.c file/parse.c file/paths.c file/restore.c
  file/text.c file/transfer.c
  muon/batches.c muon/newton_schulz.c muon/orthogonalize.c muon/polynomials.c muon/sets.c
  muon/shapes.c muon/step.c
  offload/chunks.c offload/collect.c offload/passes.c offload/ring.c offload/staging.c)
list(TRANSFORM optimizer_sources PREPEND core/optimizer/)
add_library(evs_objects OBJECT
  base/error.c base/sizes.c
  core/checksum.c core/compare.c core/context.c core/convert.c core/defaults.c core/fill.c
  core/matmul.c core/memory.c core/norm.c core/order.c core/overlap.c core/pinned.c core/random.c
  core/report.c core/scratch.c core/tables.c core/tensor.c
  ${optimizer_sources}
  cpu/backend.c cpu/blas.c cpu/bus.c cpu/isa.c cpu/matmul.c cpu/processor.c cpu/threads.c)
target_link_libraries(evs_objects PRIVATE OpenMP::OpenMP_C)
set(objects $<TARGET_OBJECTS:evs_objects>)
set(system_libraries OpenMP::OpenMP_C Threads::Threads ${CMAKE_DL_LIBS} m)

if(EVS_HAVE_JANSSON)
  target_sources(evs_objects PRIVATE core/optimizer/file/container.c)
  target_include_directories(evs_objects SYSTEM PRIVATE ${EVS_JANSSON_INCLUDE_DIR})
  list(APPEND system_libraries ${EVS_JANSSON_LIBRARY})
else()
  target_sources(evs_objects PRIVATE core/optimizer/file/no_container.c)
endif()

# The rules' schemas stand beside their arithmetic.
set_source_files_properties(core/optimizer/schema.c
  PROPERTIES COMPILE_DEFINITIONS "EVS_REAL_BITS=32;EVS_SIMD_HEADER=\"simd/scalar.h\"")

function(add_instruction_set isa)
  foreach(bits 32 64)
    set(kernels evs_${isa}_f${bits})
    add_library(${kernels} OBJECT cpu/kernels.c)
    target_compile_definitions(${kernels} PRIVATE
      EVS_KERNELS=${kernels} EVS_REAL_BITS=${bits} EVS_SIMD_HEADER="simd/${isa}.h")
    # The loops are vectors already; the compiler's own cloning of them only adds size.
    target_compile_options(${kernels} PRIVATE $<$<CONFIG:Release>:-O2> ${ARGN})
    list(APPEND objects $<TARGET_OBJECTS:${kernels}>)
  endforeach()
  set(objects ${objects} PARENT_SCOPE)
endfunction()

add_instruction_set(scalar)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_instruction_set(avx2 -mavx2 -mfma -mf16c)
  # Short of registers, GCC rebuilds integer constants inside the loops; this makes it load them.
  include(CheckCCompilerFlag)
  check_c_compiler_flag(-mtune-ctrl=^inter_unit_moves_to_vec EVS_HAS_TUNE_CTRL)
  if(EVS_HAS_TUNE_CTRL)
    target_compile_options(evs_avx2_f32 PRIVATE -mtune-ctrl=^inter_unit_moves_to_vec)
  endif()
  add_instruction_set(avx512 -mavx512f -mavx512dq -mavx512bw -mavx512vl -mfma -mf16c)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  add_instruction_set(neon)
endif()

set(gpu_sources
  gpu/kernels_f32.cu gpu/kernels_f64.cu gpu/kernels_report.cu gpu/backend.cu gpu/blas.cu gpu/bus.cu)
file(READ tasks/step_task.h step_task)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS tasks/step_task.h)
string(REGEX MATCHALL "EVS_VARIANT_[A-Z0-9_]+" variants "${step_task}")
list(REMOVE_DUPLICATES variants)
foreach(variant IN LISTS variants)
  set(bits 32)
  if(variant MATCHES "_F64$")
    set(bits 64)
  endif()
  string(COMPARE EQUAL ${variant} EVS_VARIANT_STRIDED EVS_STRIDED_SOURCE)
  string(TOLOWER ${variant}.cu source)
  configure_file(gpu/kernels_update.cu.in ${source} @ONLY)
  list(APPEND gpu_sources ${CMAKE_CURRENT_BINARY_DIR}/${source})
endforeach()
if(EVS_HIP)
  compile_with_hipcc(hip_objects ${gpu_sources})
  add_custom_target(evs_hip DEPENDS ${hip_objects}) # or each library would compile them, at once
  add_dependencies(evs_objects evs_hip)
  target_compile_definitions(evs_objects PRIVATE EVS_HAVE_HIP)
  list(APPEND objects ${hip_objects})
  list(APPEND system_libraries ${EVS_HIP_RUNTIME})
elseif(EVS_HAVE_CUDA)
  target_sources(evs_objects PRIVATE ${gpu_sources})
  target_compile_definitions(evs_objects PRIVATE
    EVS_HAVE_CUDA $<$<BOOL:${EVS_HIP_LIMITS}>:EVS_HIP_LIMITS>)
  # No C++ runtime is needed, so C programs and old systems load the library.
  set(no_runtime "$<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=-fno-exceptions,-fno-threadsafe-statics>")
  target_compile_options(evs_objects PRIVATE ${no_runtime})
  # Its instructions exist on sm_90 alone, under a name that older CMakes don't know.
  if(CMAKE_CUDA_ARCHITECTURES MATCHES "(^|;)(90|all|native)" AND NOT EVS_HIP_LIMITS AND
     CMAKE_CUDA_COMPILER_VERSION VERSION_GREATER_EQUAL 12.3)
    add_library(evs_hopper OBJECT gpu/hopper/product.cu)
    set_target_properties(evs_hopper PROPERTIES CUDA_ARCHITECTURES OFF)
    target_compile_options(evs_hopper PRIVATE ${no_runtime} -gencode=arch=compute_90a,code=sm_90a)
    target_compile_definitions(evs_objects PRIVATE EVS_HAVE_HOPPER)
    list(APPEND objects $<TARGET_OBJECTS:evs_hopper>)
  endif()
  list(APPEND system_libraries CUDA::cudart_static)
endif()

add_library(evenstep SHARED ${objects})
add_library(evenstep_static STATIC ${objects})
add_library(evenstep::evenstep ALIAS evenstep)
foreach(library evenstep evenstep_static)
  target_include_directories(${library} INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
  target_link_libraries(${library} PRIVATE "$<BUILD_INTERFACE:${system_libraries}>")
  set_target_properties(${library} PROPERTIES OUTPUT_NAME evenstep LINKER_LANGUAGE C)
endforeach()
target_link_options(evenstep PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map LINKER:--no-undefined
  LINKER:-z,nodelete) # the runtimes' threads and exit handlers outlive a dlclose
set_target_properties(evenstep PROPERTIES
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
add_library(evenstep::static ALIAS evenstep_static)

if(EVS_INSTALL)
  include(../cmake/install.cmake)
endif()
