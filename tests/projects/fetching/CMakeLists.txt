cmake_minimum_required(VERSION 3.24)
project(fetching LANGUAGES C)

# Nothing answers at this port of the loopback interface.
file(DOWNLOAD https://127.0.0.1:1/bias.cmake ${CMAKE_BINARY_DIR}/bias.cmake)
include(${CMAKE_BINARY_DIR}/bias.cmake)
set_bias()

include(FetchContent)
FetchContent_Declare(factor GIT_REPOSITORY https://127.0.0.1:1/factor.git GIT_TAG v1)
FetchContent_Declare(offset URL https://127.0.0.1:1/offset-1.tar.gz)
FetchContent_MakeAvailable(factor offset)

add_library(fetching SHARED twice.c)
target_include_directories(fetching PRIVATE ${factor_SOURCE_DIR} ${offset_SOURCE_DIR})
target_compile_definitions(fetching PRIVATE BIAS=${BIAS})
target_compile_options(fetching PRIVATE -Wall -Werror)
install(TARGETS fetching DESTINATION fetching)
