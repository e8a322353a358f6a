# crates/capi/install.sh PREFIX
# cmake -S examples/c -B build -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build
cmake_minimum_required(VERSION 3.16)
project(stridewise_examples C CXX)

set(CMAKE_C_STANDARD 99)
set(CMAKE_CXX_STANDARD 17)

find_package(stridewise 0.1 REQUIRED)
find_package(Threads REQUIRED)

add_executable(batcher batcher.c)
target_link_libraries(batcher stridewise::stridewise Threads::Threads)

add_executable(inference inference.cpp)
target_link_libraries(inference stridewise::static)

add_executable(arrow_column arrow_column.c)
target_link_libraries(arrow_column stridewise::stridewise)

# The same source as a library, which arrow_column.py loads.
add_library(arrow_column_module MODULE arrow_column.c)
target_link_libraries(arrow_column_module stridewise::stridewise)
