// graphshot for C++17: classes that own the C interface's handles, and throw its failures.
// graphshot.h documents each call. `get()` gives the handle, for any call that has no method here.

#ifndef GRAPHSHOT_HPP
#define GRAPHSHOT_HPP

#include <graphshot.h>

#include <memory>
#include <stdexcept>
#include <vector>

namespace graphshot {

struct Error : std::runtime_error {
  explicit Error(graphshot_status kind) : std::runtime_error(graphshot_last_error()), status(kind) {}
  graphshot_status status;
};

inline void check(graphshot_status status) {
  if (status != GRAPHSHOT_STATUS_OK) throw Error(status);
}

// It can be moved, and not copied.
template <class T, void (*FREE)(T*)>
class Owner {
 public:
  T* get() const { return handle_.get(); }

 protected:
  // Owns what `make` leaves in its last argument.
  template <class Make, class... Arguments>
  explicit Owner(Make make, Arguments... arguments) {
    T* made = nullptr;
    check(make(arguments..., &made));
    handle_.reset(made);
  }

 private:
  struct Free {
    void operator()(T* handle) const { FREE(handle); }
  };
  std::unique_ptr<T, Free> handle_;
};

// Their names and shapes last as long as the plan.
using Ports = std::vector<graphshot_port>;
using Weights = std::vector<graphshot_weight>;
using Shape = std::vector<size_t>;

class Plan : public Owner<graphshot_plan, graphshot_plan_free> {
 public:
  explicit Plan(const char* path) : Owner(graphshot_plan_load, path) {}
  Plan(const void* data, size_t bytes) : Owner(graphshot_plan_from_memory, data, bytes) {}

  size_t member_count() const { return graphshot_plan_member_count(get()); }
  Ports inputs(size_t member = 0) const { return list(graphshot_plan_inputs, member); }
  Ports outputs(size_t member = 0) const { return list(graphshot_plan_outputs, member); }
  Ports states() const { return list(graphshot_plan_states); }
  Ports weights() const { return list(graphshot_plan_weights); }

  Plan refit(const Weights& weights) const { return Plan(*this, weights); }
  void save(const char* path) const { check(graphshot_plan_save(get(), path)); }

 private:
  Plan(const Plan& old, const Weights& weights)
      : Owner(graphshot_plan_refit, old.get(), weights.data(), weights.size()) {}

  template <class List, class... Member>
  Ports list(List call, Member... member) const {
    const graphshot_port* first = nullptr;
    size_t count = 0;
    check(call(get(), member..., &first, &count));
    return {first, first + count};
  }
};

class Engine : public Owner<graphshot_engine, graphshot_engine_free> {
 public:
  explicit Engine(const Plan& plan, size_t gpu = 0) : Owner(graphshot_engine_new, plan.get(), gpu) {}

  void refit(const Weights& weights) { check(graphshot_engine_refit(get(), weights.data(), weights.size())); }
};

class Event : public Owner<graphshot_event, graphshot_event_free> {
 public:
  explicit Event(const Engine& engine) : Owner(graphshot_event_new, engine.get()) {}
  Event(const Engine& engine, void* raw) : Owner(graphshot_event_from_raw, engine.get(), raw) {}

  void* raw() const { return graphshot_event_raw(get()); }
  void wait() const { check(graphshot_event_wait(get())); }
  bool is_done() const {
    bool done = false;
    check(graphshot_event_is_done(get(), &done));
    return done;
  }
};

class SessionOptions : public Owner<graphshot_session_options, graphshot_session_options_free> {
 public:
  SessionOptions() : Owner(graphshot_session_options_new) {}

  SessionOptions& copy_in_graph(const char* name) { return set(graphshot_session_options_copy_in_graph, name); }
  SessionOptions& wait_before(const char* name, const Event& event) {
    return set(graphshot_session_options_wait_before, name, event.get());
  }
  SessionOptions& signal_after(const char* name, const Event& event) {
    return set(graphshot_session_options_signal_after, name, event.get());
  }
  SessionOptions& check_finite() { return set(graphshot_session_options_check_finite); }
  SessionOptions& device_launch() { return set(graphshot_session_options_device_launch); }
  SessionOptions& plain_launches() { return set(graphshot_session_options_plain_launches); }

 private:
  template <class Set, class... Arguments>
  SessionOptions& set(Set call, Arguments... arguments) {
    check(call(get(), arguments...));
    return *this;
  }
};

class Session : public Owner<graphshot_session, graphshot_session_free> {
 public:
  explicit Session(const Engine& engine, const SessionOptions& options = {})
      : Owner(graphshot_session_new_with, engine.get(), options.get()) {}

  void set_input(const char* name, const void* host_data, size_t bytes, size_t member = 0) {
    check(graphshot_session_set_input(get(), member, name, host_data, bytes));
  }
  void* input_buffer(const char* name, size_t member = 0) {
    void* host_data = nullptr;
    check(graphshot_session_input_buffer(get(), member, name, &host_data));
    return host_data;
  }
  void bind_input(const char* name, const void* device_data, size_t member = 0) {
    check(graphshot_session_bind_input(get(), member, name, device_data));
  }
  void bind_output(const char* name, void* device_data, size_t member = 0) {
    check(graphshot_session_bind_output(get(), member, name, device_data));
  }

  // For sizes that are known only at run time.
  void set_shaped_input(const char* name, const Shape& shape, const void* host_data, size_t bytes) {
    check(graphshot_session_set_shaped_input(get(), name, shape.data(), shape.size(), host_data, bytes));
  }
  void bind_shaped_input(const char* name, const Shape& shape, const void* device_data) {
    check(graphshot_session_bind_shaped_input(get(), name, shape.data(), shape.size(), device_data));
  }
  Shape output_shape(const char* name, size_t rank) {
    Shape shape(rank);
    check(graphshot_session_output_shape(get(), name, shape.data(), rank));
    return shape;
  }

  void launch() { check(graphshot_session_launch(get())); }
  void enqueue(void* stream) { check(graphshot_session_enqueue(get(), stream)); }
  void wait() { check(graphshot_session_wait(get())); }
  void run() { launch(), wait(); }

  void get_output(const char* name, void* host_data, size_t bytes) {
    check(graphshot_session_get_output(get(), name, host_data, bytes));
  }
  const void* output_buffer(const char* name) {
    const void* host_data = nullptr;
    size_t bytes = 0;
    check(graphshot_session_output_buffer(get(), name, &host_data, &bytes));
    return host_data;
  }

  void get_state(const char* name, void* host_data, size_t bytes) {
    check(graphshot_session_get_state(get(), name, host_data, bytes));
  }
  void set_state(const char* name, const void* host_data, size_t bytes) {
    check(graphshot_session_set_state(get(), name, host_data, bytes));
  }
  void bind_state(const char* name, void* device_data) {
    check(graphshot_session_bind_state(get(), name, device_data));
  }
  void reset_state() { check(graphshot_session_reset_state(get())); }
};

}  // namespace graphshot

#endif  // GRAPHSHOT_HPP
