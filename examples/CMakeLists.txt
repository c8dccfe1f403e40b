# Each example is one file that sees only the public header and the shared library. It checks its
# own result, so CTest runs it too.
file(GLOB example_sources CONFIGURE_DEPENDS *.c)
foreach(source ${example_sources})
  get_filename_component(name ${source} NAME_WE)
  add_executable(example_${name} ${source})
  target_compile_options(example_${name} PRIVATE ${warnings})
  target_link_libraries(example_${name} PRIVATE wick::wick m)
  add_test(NAME example_${name} COMMAND example_${name})
  set_tests_properties(example_${name} PROPERTIES
                       ENVIRONMENT XDG_CACHE_HOME=${CMAKE_CURRENT_BINARY_DIR}/cache)
endforeach()
