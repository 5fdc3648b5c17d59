# A project of its own, which tools/check-install.sh builds against an installed evenstep.
cmake_minimum_required(VERSION 3.18)
project(user LANGUAGES ${LANGUAGE})

find_package(evenstep 0.1 REQUIRED)
set_source_files_properties(main.c PROPERTIES LANGUAGE ${LANGUAGE})

add_executable(shared main.c)
target_link_libraries(shared PRIVATE evenstep::evenstep)
add_executable(static main.c)
target_link_libraries(static PRIVATE evenstep::static)
