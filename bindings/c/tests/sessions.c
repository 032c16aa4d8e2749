// Takes the refittable plan of examples/tracker.gsir, and uses states, options, buffers, events and
// refits. Nothing here depends on a kernel's result, so a stand-in for the driver will do.

#include <math.h>

#include "expect.h"

static const float ONES[4] = {1, 1, 1, 1}, COUNTING[4] = {1, 2, 3, 4};

static void lists_and_refits(const graphshot_plan* plan) {
  const graphshot_port* ports = NULL;
  size_t count = 0;
  SUCCEEDS(graphshot_plan_states(plan, &ports, &count));
  EXPECT(count == 1 && !strcmp(ports->name, "level") && ports->bytes == 16);
  SUCCEEDS(graphshot_plan_weights(plan, &ports, &count));
  EXPECT(count == 1 && !strcmp(ports->name, "gain") && ports->shape[0] == 4);

  graphshot_plan* refitted = NULL;
  FAILS(graphshot_plan_refit(plan, &(graphshot_weight){"gian", ONES, 16}, 1, &refitted), BAD_CALL, "`gian`");
  FAILS(graphshot_plan_refit(plan, &(graphshot_weight){"gain", ONES, 12}, 1, &refitted), BAD_CALL, "16 bytes");
  FAILS(graphshot_plan_refit(plan, NULL, 1, &refitted), BAD_CALL, "`weights` is null");
  SUCCEEDS(graphshot_plan_refit(plan, &(graphshot_weight){"gain", COUNTING, 16}, 1, &refitted));
  SUCCEEDS(graphshot_plan_save(refitted, "refitted.shot"));
  FAILS(graphshot_plan_save(refitted, "absent/refitted.shot"), IO, "absent");
  graphshot_plan_free(refitted);
}

static void keeps_state(const graphshot_engine* engine) {
  graphshot_session* session = NULL;
  float level[4];
  SUCCEEDS(graphshot_session_new(engine, &session));
  SUCCEEDS(graphshot_session_set_state(session, "level", COUNTING, sizeof COUNTING));
  SUCCEEDS(graphshot_session_set_input(session, 0, "x", ONES, sizeof ONES));
  SUCCEEDS(graphshot_session_warm_up(session));
  SUCCEEDS(graphshot_session_get_state(session, "level", level, sizeof level));
  EXPECT(!memcmp(level, COUNTING, sizeof level));
  FAILS(graphshot_session_get_state(session, "level", level, 4), BAD_CALL, "`level` takes 16 bytes");
  FAILS(graphshot_session_set_state(session, "x", ONES, 16), BAD_CALL, "no state `x`");
  FAILS(graphshot_session_bind_state(session, "level", (char*)level + 1), BAD_CALL, "multiple of 16");
  FAILS(graphshot_session_limit_copy(session, "x", 2), BAD_CALL, "copy_in_graph");
  void* graph = NULL;
  SUCCEEDS(graphshot_session_raw_graph(session, &graph));
  EXPECT(graph);
  FAILS(graphshot_session_add_to_graph(session, NULL, NULL, 0, &graph), BAD_CALL, "`parent` is null");
  graphshot_session_free(session);
}

static void takes_options(const graphshot_engine* engine) {
  graphshot_session_options* options = NULL;
  graphshot_event *event = NULL, *borrowed = NULL;
  graphshot_session *session = NULL, *refused = NULL;
  SUCCEEDS(graphshot_event_new(engine, &event));
  SUCCEEDS(graphshot_event_from_raw(engine, graphshot_event_raw(event), &borrowed));
  SUCCEEDS(graphshot_session_options_new(&options));
  SUCCEEDS(graphshot_session_options_check_finite(options));
  SUCCEEDS(graphshot_session_options_copy_in_graph(options, "y"));
  SUCCEEDS(graphshot_session_options_signal_after(options, "y", borrowed));
  FAILS(graphshot_session_options_wait_before(options, "x", NULL), BAD_CALL, "`event` is null");
  SUCCEEDS(graphshot_session_new_with(engine, options, &session));
  SUCCEEDS(graphshot_session_options_device_launch(options));
  FAILS(graphshot_session_new_with(engine, options, &refused), BAD_CALL, "no events");
  graphshot_session_options_free(options);
  graphshot_event_free(borrowed);

  void* x = NULL;
  const void* y = NULL;
  size_t bytes = 0;
  bool is_done = false;
  FAILS(graphshot_session_set_input(session, 0, "x", (float[4]){NAN}, 16), BAD_DATA, "not finite");
  SUCCEEDS(graphshot_session_input_buffer(session, 0, "x", &x));
  memcpy(x, ONES, sizeof ONES);
  SUCCEEDS(graphshot_session_limit_copy(session, "y", 3));
  SUCCEEDS(graphshot_session_launch(session));
  SUCCEEDS(graphshot_event_wait(event));
  SUCCEEDS(graphshot_event_is_done(event, &is_done));
  SUCCEEDS(graphshot_session_wait(session));
  SUCCEEDS(graphshot_session_output_buffer(session, "y", &y, &bytes));
  EXPECT(is_done && y && bytes == 12);
  graphshot_session_free(session);
  graphshot_event_free(event);
}

int main(int argc, char** argv) {
  graphshot_plan* plan = NULL;
  graphshot_engine* engine = NULL;
  EXPECT(argc == 2);
  SUCCEEDS(graphshot_plan_load(argv[1], &plan));
  lists_and_refits(plan);
  FAILS(graphshot_engine_new_in_context(plan, NULL, &engine), BAD_CALL, "the context is null");
  SUCCEEDS(graphshot_engine_new(plan, 0, &engine));
  graphshot_plan_free(plan);
  keeps_state(engine);
  takes_options(engine);
  FAILS(graphshot_engine_refit(engine, &(graphshot_weight){"gain", (float[4]){INFINITY}, 16}, 1), BAD_DATA, "`gain`");
  graphshot_engine_free(engine);
  puts("passed");
}
