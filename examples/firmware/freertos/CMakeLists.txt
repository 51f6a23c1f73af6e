# run.sh gives this three paths: WEIR_C (the folder dist/c), WEIR (the command) and FREERTOS (the kernel's source).
cmake_minimum_required(VERSION 3.16)
set(CMAKE_SYSTEM_NAME Generic)
set(CMAKE_C_COMPILER arm-none-eabi-gcc)
set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)
project(node C)

set(WEIR_TARGET thumbv6m-none-eabi)
add_subdirectory(${WEIR_C} weir)

set(RULES ${CMAKE_CURRENT_SOURCE_DIR}/rules.yaml)
add_custom_command(OUTPUT rules.c rules.h
  COMMAND ${WEIR} generate --c ${RULES} > rules.c
  COMMAND ${WEIR} generate --c-header ${RULES} > rules.h
  DEPENDS ${RULES} ${WEIR})

set(PORT ${FREERTOS}/portable/GCC/ARM_CM0)
add_executable(node main.c board.c rules.c ${FREERTOS}/tasks.c ${FREERTOS}/list.c ${PORT}/port.c ${PORT}/portasm.c)
target_include_directories(node PRIVATE . ${CMAKE_CURRENT_BINARY_DIR} ${FREERTOS}/include ${PORT})
target_compile_options(node PRIVATE -mcpu=cortex-m0 -mthumb -std=c99 -Os -ffunction-sections -Wall -Wextra -Werror)
target_link_options(node PRIVATE -mcpu=cortex-m0 -mthumb -nostartfiles --specs=nano.specs LINKER:-z,noexecstack
  -T ${CMAKE_CURRENT_SOURCE_DIR}/microbit.ld)
target_link_libraries(node PRIVATE weir::weir)
