// Runs a plan of f32 tensors in the program's own GPU memory, on the program's own stream.
//
//     graphshot compile examples/block.gsir --dim N=1 -o block.shot
//     ./stream block.shot

#include <cuda_runtime_api.h>
#include <graphshot.h>

#include <algorithm>
#include <cmath>
#include <iostream>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

namespace {

void check(graphshot_status status) {
  if (status != GRAPHSHOT_STATUS_OK) throw std::runtime_error(graphshot_last_error());
}

void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

// Owns what `make` leaves in its last argument.
template <typename T, typename Status, typename Make, typename... Arguments>
auto own(Status (*free)(T*), Make make, Arguments... arguments) {
  T* object = nullptr;
  check(make(arguments..., &object));
  return std::unique_ptr<T, Status (*)(T*)>(object, free);
}

template <typename List>
std::vector<graphshot_port> ports(List list, const graphshot_plan* plan) {
  const graphshot_port* first = nullptr;
  size_t count = 0;
  check(list(plan, 0, &first, &count));
  for (const auto* port = first; port != first + count; ++port) {
    std::cout << port->name << ": " << port->bytes << " bytes\n";
    if (port->dtype != GRAPHSHOT_DTYPE_F32) throw std::runtime_error("this example takes only f32");
  }
  return {first, first + count};
}

void run(const char* path) {
  const auto plan = own(graphshot_plan_free, graphshot_plan_load, path);
  const auto inputs = ports(graphshot_plan_inputs, plan.get());
  const auto outputs = ports(graphshot_plan_outputs, plan.get());
  const auto engine = own(graphshot_engine_free, graphshot_engine_new, plan.get(), 0);
  const auto session = own(graphshot_session_free, graphshot_session_new, engine.get());
  const auto stream = own(cudaStreamDestroy, cudaStreamCreate);

  std::vector<std::shared_ptr<void>> buffers;
  const auto allocate = [&](size_t bytes) {
    const auto make = [bytes](void** memory) { return cudaMalloc(memory, bytes); };
    return buffers.emplace_back(own(cudaFree, make)).get();
  };
  for (const auto& port : inputs) {
    std::vector<float> wave(port.bytes / sizeof(float));
    for (size_t i = 0; i < wave.size(); ++i) wave[i] = std::sin(static_cast<float>(i));
    void* memory = allocate(port.bytes);
    check(cudaMemcpyAsync(memory, wave.data(), port.bytes, cudaMemcpyHostToDevice, stream.get()));
    check(graphshot_session_bind_input(session.get(), 0, port.name, memory));
  }
  for (const auto& port : outputs) {
    check(graphshot_session_bind_output(session.get(), 0, port.name, allocate(port.bytes)));
  }

  check(graphshot_session_enqueue(session.get(), stream.get()));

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
  check(graphshot_session_wait(session.get()));
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) throw std::runtime_error("usage: stream PLAN.shot");
  run(argv[1]);
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
