
// The order of the copies for few queries, where their latency is most of the time. The keys are on
// their way before it is known which are visible, and are scored while the values still come.
// `begin(step)` copies the queries, and that step's keys.
template <class Begin, class FillKeys, class FillValues> struct Decoding {
  Begin begin;
  FillKeys fill_keys;
  FillValues fill_values;

  // Without a window, the visible keys start with the first.
  __device__ void guess_first_step(int split) const {
    if (split == 0) begin(0);
    commit_copies();
  }

  __device__ void fill_stages(int split, Steps steps) const {
    if (split != 0 || steps.first != 0) {
      await_copies<0>();
      begin(steps.first);
      commit_copies();
    }
    fill_values(steps.first);
    commit_copies();
    fill(steps.first + 1, steps);
  }

  // The keys and the values are a group of copies each, even if there is no such step.
  __device__ void fill(int step, Steps steps) const {
    const bool is_step = STAGES > 1 && step < steps.end;
    if (is_step) fill_keys(step);
    commit_copies();
    if (is_step) fill_values(step);
    commit_copies();
  }

  template <class MakeLogits>
  __device__ void attend(Attention& attention, Steps steps, MakeLogits make_logits) const {
#pragma unroll 1
    for (int step = steps.first; step < steps.end; step++) {
      await_copies<3>();
      __syncthreads();
      attention.score(step);
      attention.soften(make_logits(step));
      attention.rescale();
      await_copies<2>();
      __syncthreads();
      attention.mix(step);
      if (step + 2 < steps.end) __syncthreads();
      // Otherwise each chunk's address takes registers of its own throughout the loop.
      fill(pinned(step + 2), steps);
    }
  }
};
