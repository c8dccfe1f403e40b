# The network between ranks: a library of its own, which Wick loads only when it is launched as
# several. With WICK_MPI=AUTO it is built if MPI is there.
if(NOT WICK_MPI)
  return()
elseif(WICK_MPI STREQUAL "AUTO")
  find_package(MPI QUIET COMPONENTS C)
else()
  find_package(MPI REQUIRED COMPONENTS C)
endif()
if(NOT MPI_C_FOUND)
  message(STATUS "Building without MPI, so training takes one process")
  return()
endif()

add_library(wick_mpi MODULE src/mpi/network.c)
set_target_properties(wick_mpi PROPERTIES OUTPUT_NAME wick-mpi INSTALL_RPATH_USE_LINK_PATH ON)
target_compile_options(wick_mpi PRIVATE ${warnings})
target_link_libraries(wick_mpi PRIVATE wick_source MPI::MPI_C)
add_dependencies(wick wick_mpi)
