# With `force-targets`, CMake reads this file after a project's first project() call.
#
# CMake itself refuses the architecture "native" on a machine with no GPU, before any compiler runs.
# So once the project has defined its targets, those that ask for it are set to name no architecture.
# The compiler shim then gives them the cell's.

function(gpuwheel_drop_native directory)
  get_property(targets DIRECTORY "${directory}" PROPERTY BUILDSYSTEM_TARGETS)
  foreach(target IN LISTS targets)
    foreach(property CUDA_ARCHITECTURES HIP_ARCHITECTURES)
      get_property(architectures TARGET "${target}" PROPERTY ${property})
      if(architectures STREQUAL "native")
        set_property(TARGET "${target}" PROPERTY ${property} OFF)
      endif()
    endforeach()
  endforeach()
  get_property(subdirectories DIRECTORY "${directory}" PROPERTY SUBDIRECTORIES)
  foreach(subdirectory IN LISTS subdirectories)
    gpuwheel_drop_native("${subdirectory}")
  endforeach()
endfunction()

cmake_language(DEFER DIRECTORY "${CMAKE_SOURCE_DIR}" CALL gpuwheel_drop_native "${CMAKE_SOURCE_DIR}")
