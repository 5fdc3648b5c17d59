# The extension holds the whole library, and is built once for Python 3.10 and all later ones.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)

add_library(_core MODULE
  extension/array_optimizer.c extension/arrays.c extension/buckets.c extension/contexts.c
  extension/files.c extension/machine.c extension/module.c extension/objects.c
  extension/old_torch.c extension/optimizer.c extension/primitives.c extension/schema.c
  extension/snapshot.c extension/structs.c extension/watching.c)
target_compile_definitions(_core PRIVATE Py_LIMITED_API=0x030A0000)
target_compile_options(_core PRIVATE -Wno-pedantic) # Python's slots hold functions as void *
target_link_libraries(_core PRIVATE evenstep_static Python::Module)
target_link_options(_core PRIVATE LINKER:--exclude-libs,ALL)
set_target_properties(_core PROPERTIES
  PREFIX "" SUFFIX .abi3.so C_VISIBILITY_PRESET hidden LINKER_LANGUAGE C)
install(TARGETS _core DESTINATION evenstep COMPONENT python EXCLUDE_FROM_ALL)
