
// The order of the copies for few queries, where their latency is most of the time. The keys are on
// their way before it is known which are visible, and are scored while the values still come.
// `begin(step)` copies the queries, and that step's keys.
struct Decoding {
  // Without a window, the visible keys start with the first.
  template <class Begin> __device__ static void guess_first_step(int split, Begin begin) {
    if (split == 0) begin(0);
    commit_copies();
  }

  template <class Begin, class FillValues>
  __device__ static void begin_first_step(int split, Steps steps, Begin begin, FillValues fill_values) {
    if (split != 0 || steps.first != 0) {
      await_copies<0>();
      begin(steps.first);
      commit_copies();
    }
    fill_values(steps.first);
    commit_copies();
  }

  template <class FillKeys, class FillValues, class MakeLogits>
  __device__ static void attend(Attention& attention, Steps steps, FillKeys fill_keys,
                                FillValues fill_values, MakeLogits make_logits) {
#pragma unroll 1
    for (int step = steps.first; step < steps.end; step++) {
      const bool goes_on = STAGES > 1 && step + 1 < steps.end;
      await_copies<1>();
      __syncthreads();
      if (goes_on) fill_keys(step + 1);
      commit_copies();
      if (goes_on) fill_values(step + 1);
      commit_copies();
      attention.score(step);
      attention.soften(make_logits(step));
      attention.rescale();
      await_copies<2>();
      __syncthreads();
      attention.mix(step);
    }
  }
};
