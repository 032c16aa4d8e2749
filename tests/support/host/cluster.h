// Stands in for the compiler's mailbox.cuh, function for function. What is sent lands at once, so a
// block that runs ahead spoils whatever another has yet to read.

inline void meet_cluster() { shim::meet_cluster(); }

struct Mailbox {
  u64* barriers;

  struct Count { int bytes; bool is_expected, phase; };

  static void add(Count& count, int bytes) {
    count.bytes += bytes;
    if (count.is_expected && count.bytes == 0) count = {0, false, !count.phase};
  }
  Count* of(i64 trip) const { return reinterpret_cast<Count*>(barriers + (trip & 1)); }

  void open() const { *of(0) = *of(1) = {}; }
  void expect(i64 trip, unsigned bytes) const {
    of(trip)->is_expected = true;
    add(*of(trip), bytes);
  }
  void await(i64 trip, unsigned*) const {
    while (of(trip)->phase == (trip >> 1 & 1)) shim::wait_for_cluster();
  }
  template <int COUNT> void send(i64 trip, unsigned rank, float* place, const float (&x)[COUNT]) const {
    struct alignas(sizeof x) Run { float lane[COUNT]; } run;
    __builtin_memcpy(&run, x, sizeof x);
    *static_cast<Run*>(shim::in_block(place, rank)) = run;
    add(*static_cast<Count*>(shim::in_block(of(trip), rank)), -int(sizeof x));
  }
};
