cmake_minimum_required(VERSION 3.16)
project(graphshot_example CXX)

find_package(graphshot 0.1 REQUIRED)

add_executable(tracker tracker.cpp)
target_compile_features(tracker PRIVATE cxx_std_17)
target_link_libraries(tracker PRIVATE graphshot::graphshot)

# This example needs only the CUDA runtime, which NVIDIA's wheels hold as well as its toolkit.
find_path(CUDART_INCLUDE cuda_runtime_api.h PATHS /usr/local/cuda/include REQUIRED)
find_library(CUDART NAMES cudart libcudart.so.13 PATHS /usr/local/cuda/lib64 REQUIRED)

add_executable(stream stream.cpp)
target_compile_features(stream PRIVATE cxx_std_17)
target_include_directories(stream SYSTEM PRIVATE ${CUDART_INCLUDE})
target_link_libraries(stream PRIVATE graphshot::graphshot ${CUDART})
