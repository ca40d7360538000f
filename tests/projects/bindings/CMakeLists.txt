# With the policies of 4.1, FindPython starts the interpreter through the emulator.
cmake_minimum_required(VERSION 3.26...4.1)
project(bindings LANGUAGES C CXX)
add_compile_options(-Wall -Werror)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module Development.SABIModule)
find_package(pybind11 CONFIG REQUIRED)
find_package(nanobind CONFIG REQUIRED)
find_package(OpenMP REQUIRED)

# One program is run while configuring, and once more while building.
try_run(status compiles SOURCES ${PROJECT_SOURCE_DIR}/src/machine.c RUN_OUTPUT_VARIABLE machine)
string(STRIP "${machine}" machine)
add_executable(machine src/machine.c)
add_custom_command(OUTPUT machine.txt COMMAND machine > machine.txt)
add_custom_target(machine_file ALL DEPENDS machine.txt)

pybind11_add_module(with_pybind11 NO_EXTRAS src/with_pybind11.cpp)
target_compile_definitions(with_pybind11 PRIVATE MACHINE="${machine}")

nanobind_add_module(with_nanobind NB_SUPPRESS_WARNINGS src/with_nanobind.cpp)
# This imports the module that was just built.
nanobind_add_stub(stub MODULE with_nanobind OUTPUT with_nanobind.pyi
  PYTHON_PATH $<TARGET_FILE_DIR:with_nanobind> DEPENDS with_nanobind)

python_add_library(stable MODULE USE_SABI 3.9 WITH_SOABI src/stable.c)
target_link_libraries(stable PRIVATE OpenMP::OpenMP_C)

install(TARGETS with_pybind11 with_nanobind stable DESTINATION bindings)
install(FILES ${PROJECT_BINARY_DIR}/machine.txt ${PROJECT_BINARY_DIR}/with_nanobind.pyi
  DESTINATION bindings)
