cmake_minimum_required(VERSION 3.24)
project(shared LANGUAGES CXX CUDA)

add_library(by_cmake OBJECT by_cmake.cpp by_cmake.cu)
target_compile_features(by_cmake PRIVATE cxx_std_17 cuda_std_17)
target_include_directories(by_cmake SYSTEM PRIVATE ${TORCH_HEADERS})
set_target_properties(by_cmake PROPERTIES POSITION_INDEPENDENT_CODE ON)
