cmake_minimum_required(VERSION 3.24)
project(nested LANGUAGES CUDA)

add_library(nested SHARED ../src/twice.cu)
target_include_directories(nested PRIVATE ../include)
target_compile_options(nested PRIVATE -Werror=all-warnings)
install(TARGETS nested DESTINATION nested)
