// Runs a plan of f32 tensors in the program's own GPU memory, on the program's own stream.
//
//     graphshot compile examples/block.gsir --dim N=1 -o block.shot
//     ./stream block.shot

#include <cuda_runtime_api.h>
#include <graphshot.hpp>

#include <algorithm>
#include <cmath>
#include <iostream>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

namespace {

void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

graphshot::Ports listed(const graphshot::Ports& ports) {
  for (const auto& port : ports) {
    std::cout << port.name << ": " << port.bytes << " bytes\n";
    if (port.dtype != GRAPHSHOT_DTYPE_F32) throw std::runtime_error("this example takes only f32");
  }
  return ports;
}

void run(const char* path) {
  const graphshot::Plan plan(path);
  const auto inputs = listed(plan.inputs()), outputs = listed(plan.outputs());
  graphshot::Session session{graphshot::Engine(plan)};
  cudaStream_t made = nullptr;
  check(cudaStreamCreate(&made));
  const std::shared_ptr<CUstream_st> stream(made, cudaStreamDestroy);

  std::vector<std::shared_ptr<void>> buffers;
  const auto allocate = [&](size_t bytes) {
    void* memory = nullptr;
    check(cudaMalloc(&memory, bytes));
    return buffers.emplace_back(memory, cudaFree).get();
  };
  for (const auto& port : inputs) {
    std::vector<float> wave(port.bytes / sizeof(float));
    for (size_t i = 0; i < wave.size(); ++i) wave[i] = std::sin(static_cast<float>(i));
    void* memory = allocate(port.bytes);
    check(cudaMemcpyAsync(memory, wave.data(), port.bytes, cudaMemcpyHostToDevice, stream.get()));
    session.bind_input(port.name, memory);
  }
  for (const auto& port : outputs) session.bind_output(port.name, allocate(port.bytes));

  session.enqueue(stream.get());

  for (size_t i = 0; i < outputs.size(); ++i) {
    std::vector<float> first(std::min<size_t>(outputs[i].bytes / sizeof(float), 8));
    check(cudaMemcpyAsync(first.data(), buffers[inputs.size() + i].get(),
                          first.size() * sizeof(float), cudaMemcpyDeviceToHost, stream.get()));
    check(cudaStreamSynchronize(stream.get()));
    std::cout << outputs[i].name << " starts with";
    for (const float value : first) std::cout << ' ' << value;
    std::cout << '\n';
  }
  // Only this reports bad data, such as an index out of range.
  session.wait();
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) throw std::runtime_error("usage: stream PLAN.shot");
  run(argv[1]);
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
