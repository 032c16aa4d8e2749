// graphshot's runtime: replays compiled plans with nothing but the NVIDIA driver.
//
// Every pointer must be null or valid for its type, and a stream must be live. A null pointer is a
// GRAPHSHOT_STATUS_BAD_CALL, unless the function says otherwise; freeing one does nothing. A function
// that makes an object leaves null in its place if it fails.

#ifndef GRAPHSHOT_H
#define GRAPHSHOT_H

// Generated: UPDATE_DOCS=1 cargo test --workspace --test header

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

// A compiled model, validated. It holds GPU code, so trust it as you would a program.
typedef struct graphshot_plan graphshot_plan;

// One caller's memory and graph. Threads that share one take turns.
typedef struct graphshot_session graphshot_session;

// An input or an output: a dense, row-major tensor. Where a size is known only at run time, `shape`
// and `bytes` have its capacity.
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

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Reads a `.shot` file. It touches no GPU.
enum graphshot_status graphshot_plan_load(const char *path, struct graphshot_plan **plan);

// Takes a copy of the contents of a `.shot` file.
enum graphshot_status graphshot_plan_from_memory(const void *data,
                                                 size_t bytes,
                                                 struct graphshot_plan **plan);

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

// Loads a plan on the GPU of that number, in its primary context, which the CUDA runtime shares.
enum graphshot_status graphshot_engine_new(const struct graphshot_plan *plan,
                                           size_t gpu,
                                           struct graphshot_engine **engine);

// Sessions that were made from the engine go on working.
void graphshot_engine_free(struct graphshot_engine *engine);

// Allocates one caller's memory, and builds its graph.
enum graphshot_status graphshot_session_new(const struct graphshot_engine *engine,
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

// Fills with zeros what a plan with state keeps from one launch to the next, as in a new session.
enum graphshot_status graphshot_session_reset_state(struct graphshot_session *session);

// Copies an input of this shape from host memory. The shapes of all the inputs choose the member.
enum graphshot_status graphshot_session_set_shaped_input(struct graphshot_session *session,
                                                         const char *name,
                                                         const size_t *shape,
                                                         size_t rank,
                                                         const void *host_data,
                                                         size_t bytes);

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

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* GRAPHSHOT_H */
