# find_package(evenstep) gives evenstep::evenstep, the shared library, and evenstep::static.
include("${CMAKE_CURRENT_LIST_DIR}/evenstep-targets.cmake")
