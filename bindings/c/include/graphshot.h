// graphshot's runtime: replays compiled plans with nothing but the NVIDIA driver.
//
// Every pointer must be null or valid for its type, and a stream must be live. A null pointer is a
// GRAPHSHOT_STATUS_BAD_CALL, unless the function says otherwise; freeing one does nothing. A function
// that makes an object leaves null in its place if it fails.

#ifndef GRAPHSHOT_H
#define GRAPHSHOT_H

// Generated: UPDATE_DOCS=1 cargo test --workspace --test header

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// How a call ended. After any but `GRAPHSHOT_STATUS_OK`, `graphshot_last_error` says more.
typedef enum graphshot_status {
  GRAPHSHOT_STATUS_OK = 0,
  // A file could not be read.
  GRAPHSHOT_STATUS_IO = 1,
  // The plan is damaged, or is of another format version.
  GRAPHSHOT_STATUS_BAD_PLAN = 2,
  // A null pointer, a wrong name, size or address, or a call out of order.
  GRAPHSHOT_STATUS_BAD_CALL = 3,
  // A kernel met data that it cannot use, such as an index out of range. The session goes on.
  GRAPHSHOT_STATUS_BAD_DATA = 4,
  // There is no driver, too old a driver, or no such GPU.
  GRAPHSHOT_STATUS_NO_DEVICE = 5,
  // The plan has no code that this GPU can run.
  GRAPHSHOT_STATUS_WRONG_DEVICE = 6,
  GRAPHSHOT_STATUS_OUT_OF_MEMORY = 7,
  // A kernel has faulted. Every later call in this process fails the same way.
  GRAPHSHOT_STATUS_FATAL = 8,
  // The driver failed in some other way.
  GRAPHSHOT_STATUS_CUDA = 9,
  // A bug in graphshot. Free the session that met it.
  GRAPHSHOT_STATUS_INTERNAL = 10,
} graphshot_status;

// The type of a tensor's elements.
typedef enum graphshot_dtype {
  GRAPHSHOT_DTYPE_F64 = 0,
  GRAPHSHOT_DTYPE_F32 = 1,
  GRAPHSHOT_DTYPE_F16 = 2,
  GRAPHSHOT_DTYPE_BF16 = 3,
  GRAPHSHOT_DTYPE_I64 = 4,
  GRAPHSHOT_DTYPE_I32 = 5,
  GRAPHSHOT_DTYPE_I8 = 6,
  GRAPHSHOT_DTYPE_U8 = 7,
  // One byte, 0 or 1.
  GRAPHSHOT_DTYPE_BOOL = 8,
  GRAPHSHOT_DTYPE_I16 = 9,
  GRAPHSHOT_DTYPE_U16 = 10,
  GRAPHSHOT_DTYPE_U32 = 11,
  GRAPHSHOT_DTYPE_U64 = 12,
} graphshot_dtype;

// Why there is no token.
typedef enum graphshot_stop {
  // There is one.
  GRAPHSHOT_STOP_NONE = 0,
  // The one before ended the model's text.
  GRAPHSHOT_STOP_END = 1,
  GRAPHSHOT_STOP_MAX_TOKENS = 2,
  // The context that the plan was compiled for is full.
  GRAPHSHOT_STOP_CONTEXT = 3,
} graphshot_stop;

// A plan's kernels and weights on one GPU. Threads may share it.
typedef struct graphshot_engine graphshot_engine;

// A CUDA event. Launch the side that signals it first: one that was never signalled holds nothing up.
typedef struct graphshot_event graphshot_event;

// A compiled model, validated. It holds GPU code, so trust it as you would a program.
typedef struct graphshot_plan graphshot_plan;

// One caller's memory and graph. Threads that share one take turns.
typedef struct graphshot_session graphshot_session;

// The choices for `graphshot_session_new_with`, which checks their names of inputs and outputs.
typedef struct graphshot_session_options graphshot_session_options;

// An input, an output, a state or a weight: a dense, row-major tensor. Where a size is known only at
// run time, `shape` and `bytes` have its capacity.
typedef struct graphshot_port {
  const char *name;
  enum graphshot_dtype dtype;
  size_t rank;
  const size_t *shape;
  size_t bytes;
} graphshot_port;

// How tokens are drawn. With zeros each is the likeliest, until the model ends its text.
typedef struct graphshot_sampling {
  // The most new tokens, or 0 for no limit.
  size_t max_tokens;
  // What the logits are divided by. With 0, the likeliest token is taken.
  float temperature;
  // Keeps only so many of the likeliest tokens, or with 0 all.
  size_t top_k;
  // Of those, keeps the fewest that have this share of their probability, or with 0 all.
  float top_p;
  uint64_t seed;
} graphshot_sampling;

// A new value in host memory, of the type and shape that `graphshot_plan_weights` lists.
typedef struct graphshot_weight {
  const char *name;
  const void *host_data;
  size_t bytes;
} graphshot_weight;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Loads a plan on the GPU of that number, in its primary context, which the CUDA runtime shares.
enum graphshot_status graphshot_engine_new(const struct graphshot_plan *plan,
                                           size_t gpu,
                                           struct graphshot_engine **engine);

// Likewise in a `CUcontext` of the caller's, which must outlive all that is made from the engine.
enum graphshot_status graphshot_engine_new_in_context(const struct graphshot_plan *plan,
                                                      void *context,
                                                      struct graphshot_engine **engine);

// Sessions that were made from the engine go on working.
void graphshot_engine_free(struct graphshot_engine *engine);

// Makes an event on the engine's GPU.
enum graphshot_status graphshot_event_new(const struct graphshot_engine *engine,
                                          struct graphshot_event **event);

// Borrows a `cudaEvent_t` of the engine's context, which must outlive the sessions that are given it.
enum graphshot_status graphshot_event_from_raw(const struct graphshot_engine *engine,
                                               void *raw,
                                               struct graphshot_event **event);

// Sessions and options that were given the event keep it.
void graphshot_event_free(struct graphshot_event *event);

// Its `cudaEvent_t`, or null for null.
void *graphshot_event_raw(const struct graphshot_event *event);

// Blocks this thread until the event is signalled.
enum graphshot_status graphshot_event_wait(const struct graphshot_event *event);

enum graphshot_status graphshot_event_is_done(const struct graphshot_event *event, bool *is_done);

enum graphshot_status graphshot_session_options_new(struct graphshot_session_options **options);

// Sessions that were made with the options go on working.
void graphshot_session_options_free(struct graphshot_session_options *options);

// Makes the transfer of an input or an output a node of the graph, so that it overlaps kernels.
enum graphshot_status graphshot_session_options_copy_in_graph(struct graphshot_session_options *options,
                                                              const char *name);

// Whatever reads this input, or writes this output, first waits for the event.
enum graphshot_status graphshot_session_options_wait_before(struct graphshot_session_options *options,
                                                            const char *name,
                                                            const struct graphshot_event *event);

// Signals the event once this output is written, or this input is no longer needed.
enum graphshot_status graphshot_session_options_signal_after(struct graphshot_session_options *options,
                                                             const char *name,
                                                             const struct graphshot_event *event);

// Refuses NaN and infinity in `graphshot_session_set_input`.
enum graphshot_status graphshot_session_options_check_finite(struct graphshot_session_options *options);

// Lets a kernel launch the graph that `graphshot_session_raw_graph` gives.
enum graphshot_status graphshot_session_options_device_launch(struct graphshot_session_options *options);

// Launches the kernels one by one, with no graph, for debugging and comparison.
enum graphshot_status graphshot_session_options_plain_launches(struct graphshot_session_options *options);

// Reads a `.shot` file. It touches no GPU.
enum graphshot_status graphshot_plan_load(const char *path, struct graphshot_plan **plan);

// Takes a copy of the contents of a `.shot` file.
enum graphshot_status graphshot_plan_from_memory(const void *data,
                                                 size_t bytes,
                                                 struct graphshot_plan **plan);

// Writes a `.shot` file. If that fails, any earlier file at `path` is as it was.
enum graphshot_status graphshot_plan_save(const struct graphshot_plan *plan, const char *path);

// Engines that were made from the plan go on working.
void graphshot_plan_free(struct graphshot_plan *plan);

// The size of the plan's family of shapes, which is 1 unless it was compiled for several.
size_t graphshot_plan_member_count(const struct graphshot_plan *plan);

// Lists the inputs of one member of the family. The list lasts as long as the plan.
enum graphshot_status graphshot_plan_inputs(const struct graphshot_plan *plan,
                                            size_t member,
                                            const struct graphshot_port **ports,
                                            size_t *count);

// Lists the outputs of one member of the family. The list lasts as long as the plan.
enum graphshot_status graphshot_plan_outputs(const struct graphshot_plan *plan,
                                             size_t member,
                                             const struct graphshot_port **ports,
                                             size_t *count);

// Lists what each session keeps from one launch to the next. The list lasts as long as the plan.
enum graphshot_status graphshot_plan_states(const struct graphshot_plan *plan,
                                            const struct graphshot_port **ports,
                                            size_t *count);

// Lists the weights that a refit can replace. The list lasts as long as the plan.
enum graphshot_status graphshot_plan_weights(const struct graphshot_plan *plan,
                                             const struct graphshot_port **ports,
                                             size_t *count);

// Allocates one caller's memory, and builds its graph.
enum graphshot_status graphshot_session_new(const struct graphshot_engine *engine,
                                            struct graphshot_session **session);

// Likewise, with events or transfers in its graph, or with another way of launching it.
enum graphshot_status graphshot_session_new_with(const struct graphshot_engine *engine,
                                                 const struct graphshot_session_options *options,
                                                 struct graphshot_session **session);

// It first waits for the session's work.
void graphshot_session_free(struct graphshot_session *session);

// Has launches read an input in place, in the shape that it has in `member`. The address must be
// a multiple of 16, and the memory must stay allocated until those launches have ended.
enum graphshot_status graphshot_session_bind_input(struct graphshot_session *session,
                                                   size_t member,
                                                   const char *name,
                                                   const void *device_data);

// Likewise for an output, which must share no memory with another input or output. A null pointer
// ends the binding.
enum graphshot_status graphshot_session_bind_output(struct graphshot_session *session,
                                                    size_t member,
                                                    const char *name,
                                                    void *device_data);

// Copies an input from host memory, in the shape that it has in `member`. It ends any binding.
enum graphshot_status graphshot_session_set_input(struct graphshot_session *session,
                                                  size_t member,
                                                  const char *name,
                                                  const void *host_data,
                                                  size_t bytes);

// Lends the page-locked memory that an input is sent from, in the shape that it has in `member`.
// Fill it in place: the next launch sends it. Ask again before filling it for another launch.
enum graphshot_status graphshot_session_input_buffer(struct graphshot_session *session,
                                                     size_t member,
                                                     const char *name,
                                                     void **host_data);

// Has the graph copy only so many of the first elements of an input or an output, which must be
// copied in the graph. `SIZE_MAX` copies all again.
enum graphshot_status graphshot_session_limit_copy(struct graphshot_session *session,
                                                   const char *name,
                                                   size_t elements);

// Launches the graph on the session's own stream, and returns at once.
enum graphshot_status graphshot_session_launch(struct graphshot_session *session);

// Replays the graph to fill the GPU's caches. The state stays as it was, and there are no outputs.
enum graphshot_status graphshot_session_warm_up(struct graphshot_session *session);

// Adds the graph, as it is bound now, to a `cudaGraph_t` as a child that follows so many
// `cudaGraphNode_t`, and gives its node. The session and its bindings must outlive the parent's launches.
enum graphshot_status graphshot_session_add_to_graph(struct graphshot_session *session,
                                                     void *parent,
                                                     void *const *after,
                                                     size_t count,
                                                     void **node);

// Gives the `cudaGraphExec_t` for the present inputs and bindings, which the session owns.
enum graphshot_status graphshot_session_raw_graph(struct graphshot_session *session, void **graph);

// Launches the graph on a `cudaStream_t` or `CUstream`, and returns at once. Null is the default
// stream. If the stream is being captured, the graph joins the capture.
enum graphshot_status graphshot_session_enqueue(struct graphshot_session *session, void *stream);

// Waits for every launch so far, reports any bad data that one met, and fetches the outputs that
// are not bound.
enum graphshot_status graphshot_session_wait(struct graphshot_session *session);

// Copies an output that the last wait fetched to host memory.
enum graphshot_status graphshot_session_get_output(struct graphshot_session *session,
                                                   const char *name,
                                                   void *host_data,
                                                   size_t bytes);

// Lends the page-locked memory that the last wait fetched an output to, until the next launch.
enum graphshot_status graphshot_session_output_buffer(struct graphshot_session *session,
                                                      const char *name,
                                                      const void **host_data,
                                                      size_t *bytes);

// Copies an input of this shape from host memory. The shapes of all the inputs choose the member.
enum graphshot_status graphshot_session_set_shaped_input(struct graphshot_session *session,
                                                         const char *name,
                                                         const size_t *shape,
                                                         size_t rank,
                                                         const void *host_data,
                                                         size_t bytes);

// Like `graphshot_session_input_buffer`, for an input of this shape.
enum graphshot_status graphshot_session_shaped_input_buffer(struct graphshot_session *session,
                                                            const char *name,
                                                            const size_t *shape,
                                                            size_t rank,
                                                            void **host_data);

// Like `graphshot_session_bind_input`, for an input of this shape. If the input has a range, each
// launch first copies it within the GPU.
enum graphshot_status graphshot_session_bind_shaped_input(struct graphshot_session *session,
                                                          const char *name,
                                                          const size_t *shape,
                                                          size_t rank,
                                                          const void *device_data);

// Writes the shape that an output had in the last launch that was waited for. `rank` must be the
// output's. Its elements are dense in that shape, also where it is bound to more memory.
enum graphshot_status graphshot_session_output_shape(struct graphshot_session *session,
                                                     const char *name,
                                                     size_t *shape,
                                                     size_t rank);

// Copies a state to host memory, once every launch so far has ended.
enum graphshot_status graphshot_session_get_state(struct graphshot_session *session,
                                                  const char *name,
                                                  void *host_data,
                                                  size_t bytes);

// Replaces a state from host memory, once every launch so far has ended.
enum graphshot_status graphshot_session_set_state(struct graphshot_session *session,
                                                  const char *name,
                                                  const void *host_data,
                                                  size_t bytes);

// Has launches read and update a state in the caller's GPU memory, whose contents become the
// state's. The binding can only be replaced, so the memory must last until then, or as the session does.
enum graphshot_status graphshot_session_bind_state(struct graphshot_session *session,
                                                   const char *name,
                                                   void *device_data);

// Fills every state with zeros, as in a new session.
enum graphshot_status graphshot_session_reset_state(struct graphshot_session *session);

// The message of this thread's last failure, or an empty string. It lasts until the next failure.
const char *graphshot_last_error(void);

// The library's version, such as "0.1.0".
const char *graphshot_version(void);

// Starts to continue a prompt, with a plan that was compiled from a language model's folder. It
// replaces the session's state, inputs and bindings.
enum graphshot_status graphshot_session_generate(struct graphshot_session *session,
                                                 const uint32_t *prompt,
                                                 size_t count,
                                                 const struct graphshot_sampling *sampling);

// Waits for the next token. If there is none, `stop` says why. A failure, or any other call on the
// session, ends the text.
enum graphshot_status graphshot_session_next_token(struct graphshot_session *session,
                                                   uint32_t *token,
                                                   enum graphshot_stop *stop);

// Makes a plan like this one, with new values for some or all of its weights. It touches no GPU.
enum graphshot_status graphshot_plan_refit(const struct graphshot_plan *plan,
                                           const struct graphshot_weight *weights,
                                           size_t count,
                                           struct graphshot_plan **refitted);

// Replaces weights for all the engine's sessions, between their launches. If they are refused,
// nothing changes. It waits for all work in the context, so no stream may be capturing.
enum graphshot_status graphshot_engine_refit(const struct graphshot_engine *engine,
                                             const struct graphshot_weight *weights,
                                             size_t count);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* GRAPHSHOT_H */
