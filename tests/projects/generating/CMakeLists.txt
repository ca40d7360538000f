cmake_minimum_required(VERSION 3.24)
project(generating LANGUAGES C)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

# Its two objects have the same name.
add_library(terms STATIC one/term.c two/term.c)
add_library(factor SHARED factor.c)
add_executable(generate generate.c)
target_link_libraries(generate terms factor)
add_executable(never_run never_run.c)
target_link_libraries(never_run terms)

add_custom_command(OUTPUT answer.h COMMAND generate > answer.h DEPENDS generate)
add_library(answer SHARED answer.c other.c answer.h)
target_include_directories(answer PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(answer terms)
add_custom_command(TARGET answer POST_BUILD COMMAND ${CMAKE_STRIP} $<TARGET_FILE:answer>)
set_target_properties(answer PROPERTIES INSTALL_RPATH "$ORIGIN")
install(TARGETS answer DESTINATION generating)
