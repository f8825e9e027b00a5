cmake_minimum_required(VERSION 3.16)
project(mtrain_examples LANGUAGES C)

if(NOT TARGET mtrain::mtrain)
  find_package(mtrain 0.1 REQUIRED)
endif()

foreach(name train predict)
  add_executable(${name}-example ${name}.c)
  target_link_libraries(${name}-example PRIVATE mtrain::mtrain)
endforeach()
