# Which GPUs to build for, where the user hasn't said.

# Turing, Ampere and Ada, Hopper, and both kinds of Blackwell.
set(EVS_CUDA_WITHOUT_CARD "75;80;90;100;120" CACHE STRING
  "The architectures to build for, if this machine has no GPU")

function(list_cards result)
  execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
    OUTPUT_VARIABLE printed RESULT_VARIABLE failed ERROR_QUIET TIMEOUT 30)
  set(cards)
  if(NOT failed)
    string(REPLACE "." "" printed "${printed}")
    string(REGEX MATCHALL "[0-9]+" cards "${printed}")
  endif()
  set(${result} ${cards} PARENT_SCOPE)
endfunction()

# For each that is wanted, the newest which nvcc knows and which isn't newer.
function(fit_to_toolkit nvcc wanted result)
  execute_process(COMMAND ${nvcc} --list-gpu-code OUTPUT_VARIABLE printed)
  string(REGEX MATCHALL "[0-9]+" known "${printed}")
  set(fitting)
  foreach(architecture IN LISTS wanted)
    set(best 0)
    foreach(candidate IN LISTS known)
      if(candidate GREATER best AND NOT candidate GREATER architecture)
        set(best ${candidate})
      endif()
    endforeach()
    list(APPEND fitting ${best})
  endforeach()
  list(REMOVE_ITEM fitting 0)
  list(REMOVE_DUPLICATES fitting)
  list(SORT fitting COMPARE NATURAL)
  set(${result} ${fitting} PARENT_SCOPE)
endfunction()

# Machine code for each, and for the last also PTX, which the driver compiles for newer cards.
function(choose_cuda_architectures nvcc result)
  list_cards(cards)
  fit_to_toolkit(${nvcc} "${cards}" chosen)
  if(NOT chosen)
    fit_to_toolkit(${nvcc} "${EVS_CUDA_WITHOUT_CARD}" chosen)
  endif()
  if(NOT chosen)
    message(FATAL_ERROR "${nvcc} names no architecture that evenstep can use. Set CUDAARCHS, take "
      "CUDA 11.2 or later, or build for the CPU with -DEVS_CUDA=OFF")
  endif()
  list(POP_BACK chosen newest)
  list(TRANSFORM chosen APPEND -real)
  set(${result} ${chosen} ${newest} PARENT_SCOPE)
endfunction()
