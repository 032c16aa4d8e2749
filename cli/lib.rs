//! graphshot compiles fixed-shape tensor programs into one CUDA graph, and replays it.
