# Weir's C library, as `make dist` writes it to dist/c:
#
#   set(WEIR_TARGET thumbv6m-none-eabi)
#   add_subdirectory(path/to/dist/c weir)
#   target_link_libraries(app PRIVATE weir::weir)
cmake_minimum_required(VERSION 3.16)

if(NOT EXISTS "${CMAKE_CURRENT_LIST_DIR}/${WEIR_TARGET}/libweir.a")
  file(GLOB built RELATIVE "${CMAKE_CURRENT_LIST_DIR}" "${CMAKE_CURRENT_LIST_DIR}/*/libweir.a")
  list(TRANSFORM built REPLACE "/.*" "")
  list(JOIN built ", " built)
  message(FATAL_ERROR "WEIR_TARGET is \"${WEIR_TARGET}\". Set it to one of those in dist/c: ${built}")
endif()

add_library(weir::weir STATIC IMPORTED GLOBAL)
set_target_properties(weir::weir PROPERTIES
  IMPORTED_LOCATION "${CMAKE_CURRENT_LIST_DIR}/${WEIR_TARGET}/libweir.a"
  INTERFACE_INCLUDE_DIRECTORIES "${CMAKE_CURRENT_LIST_DIR}"
  # Without this, a program gets all of the library.
  INTERFACE_LINK_OPTIONS "LINKER:--gc-sections")
