// Feeds a model with state through page-locked buffers, and gives it a new weight on the way.
// It needs no CUDA headers or libraries.
//
//     python -c "import numpy; numpy.savez('gain.npz', gain=numpy.ones(4, 'f4'))"
//     graphshot compile tracker.gsir --refittable
//     ./tracker tracker.shot

#include <algorithm>
#include <array>
#include <graphshot.hpp>
#include <iostream>

using Four = std::array<float, 4>;

int main(int argc, char** argv) try {
  if (argc != 2) throw std::runtime_error("usage: tracker PLAN.shot");
  const graphshot::Plan plan(argv[1]);
  for (const auto& port : plan.weights()) std::cout << "weight " << port.name << '\n';
  for (const auto& port : plan.states()) std::cout << "state " << port.name << '\n';

  graphshot::Engine engine(plan);
  const graphshot::Event fetched(engine);
  graphshot::Session session(
      engine, graphshot::SessionOptions().copy_in_graph("x").copy_in_graph("y").signal_after("y", fetched));

  Four level{8, 8, 8, 8};
  session.set_state("level", level.data(), sizeof level);
  for (const float gain : {2.0f, 10.0f}) {
    const Four gains{gain, gain, gain, gain};
    engine.refit({{"gain", gains.data(), sizeof gains}});
    std::fill_n(static_cast<float*>(session.input_buffer("x")), 4, 1.0f);
    session.launch();
    // Another thread, or another library's stream, could wait for this alone.
    fetched.wait();
    session.wait();
    std::cout << "y is " << *static_cast<const float*>(session.output_buffer("y")) << '\n';
  }
  session.get_state("level", level.data(), sizeof level);
  std::cout << "level is " << level[0] << '\n';
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
