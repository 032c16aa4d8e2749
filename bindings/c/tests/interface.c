// Takes the plans of affine.gsir with N=1,3 and of counter.gsir. With `gpu` after them, it runs them
// too; without, it expects to find no GPU.

#include "expect.h"

static graphshot_plan* from_memory(const char* path) {
  static char contents[1 << 20];
  FILE* file = fopen(path, "rb");
  EXPECT(file);
  const size_t size = fread(contents, 1, sizeof contents, file);
  fclose(file);

  graphshot_plan *plan = NULL, *refused = (graphshot_plan*)contents;
  SUCCEEDS(graphshot_plan_from_memory(contents, size, &plan));
  FAILS(graphshot_plan_from_memory(contents, size / 2, &refused), BAD_PLAN, "");
  EXPECT(refused == NULL);
  memset(contents, 0, size);
  FAILS(graphshot_plan_from_memory(contents, size, &refused), BAD_PLAN, "");
  FAILS(graphshot_plan_from_memory(NULL, size, &refused), BAD_CALL, "`data` is null");
  return plan;
}

static void lists_its_ports(const graphshot_plan* plan) {
  const graphshot_port* ports = NULL;
  size_t count = 0;
  EXPECT(graphshot_plan_member_count(plan) == 2);
  SUCCEEDS(graphshot_plan_inputs(plan, 1, &ports, &count));
  EXPECT(count == 1 && !strcmp(ports->name, "x") && ports->dtype == GRAPHSHOT_DTYPE_F32);
  EXPECT(ports->rank == 2 && ports->shape[0] == 3 && ports->shape[1] == 2 && ports->bytes == 24);
  SUCCEEDS(graphshot_plan_outputs(plan, 0, &ports, &count));
  EXPECT(count == 1 && !strcmp(ports->name, "y") && ports->bytes == 8);
  FAILS(graphshot_plan_inputs(plan, 2, &ports, &count), BAD_CALL, "no member 2");
  FAILS(graphshot_plan_inputs(plan, 0, &ports, NULL), BAD_CALL, "`count` is null");
}

static void runs(graphshot_plan* plan) {
  graphshot_engine* engine = NULL;
  graphshot_session* session = NULL;
  SUCCEEDS(graphshot_engine_new(plan, 0, &engine));
  graphshot_plan_free(plan);
  SUCCEEDS(graphshot_session_new(engine, &session));
  graphshot_engine_free(engine);

  _Alignas(16) const float x[6] = {-1, 0, 1, 2, 3, 4};
  const float expected[6] = {0, 1, 3, 5, 7, 9};
  float y[6];
  FAILS(graphshot_session_enqueue(session, NULL), BAD_CALL, "`x` is not set");
  FAILS(graphshot_session_set_input(session, 0, "x", x, sizeof x), BAD_CALL, "`x` takes 8 bytes");
  FAILS(graphshot_session_set_input(session, 0, "z", x, 8), BAD_CALL, "no input `z`");
  FAILS(graphshot_session_bind_input(session, 0, "x", x), BAD_CALL, "is not GPU memory");
  SUCCEEDS(graphshot_session_set_input(session, 1, "x", x, sizeof x));
  SUCCEEDS(graphshot_session_enqueue(session, NULL));
  SUCCEEDS(graphshot_session_wait(session));
  FAILS(graphshot_session_get_output(session, "y", y, 8), BAD_CALL, "`y` takes 24 bytes");
  SUCCEEDS(graphshot_session_get_output(session, "y", y, sizeof y));
  EXPECT(!memcmp(y, expected, sizeof y));

  size_t shape[2] = {2, 2};
  FAILS(graphshot_session_set_shaped_input(session, "x", shape, 1, x, 8), BAD_CALL, "2 axes");
  FAILS(graphshot_session_set_shaped_input(session, "x", shape, 2, x, 16), BAD_CALL, "`x`");
  shape[0] = 1;
  SUCCEEDS(graphshot_session_set_shaped_input(session, "x", shape, 2, x, 8));
  SUCCEEDS(graphshot_session_enqueue(session, NULL));
  SUCCEEDS(graphshot_session_wait(session));
  shape[0] = shape[1] = 0;
  SUCCEEDS(graphshot_session_output_shape(session, "y", shape, 2));
  EXPECT(shape[0] == 1 && shape[1] == 2);
  graphshot_session_free(session);
}

static int counts(graphshot_session* session) {
  int count = 0;
  SUCCEEDS(graphshot_session_enqueue(session, NULL));
  SUCCEEDS(graphshot_session_wait(session));
  SUCCEEDS(graphshot_session_get_output(session, "count", &count, sizeof count));
  return count;
}

static void keeps_and_resets_state(const char* path) {
  graphshot_plan* plan = NULL;
  graphshot_engine* engine = NULL;
  graphshot_session* session = NULL;
  SUCCEEDS(graphshot_plan_load(path, &plan));
  SUCCEEDS(graphshot_engine_new(plan, 0, &engine));
  SUCCEEDS(graphshot_session_new(engine, &session));
  EXPECT(counts(session) == 1 && counts(session) == 2);
  // The reset must come after a launch that nothing has waited for.
  SUCCEEDS(graphshot_session_enqueue(session, NULL));
  SUCCEEDS(graphshot_session_reset_state(session));
  EXPECT(counts(session) == 1);
  uint32_t token = 0;
  graphshot_stop stop;
  const graphshot_sampling greedy = {0};
  EXPECT(graphshot_session_generate(session, &token, 1, &greedy) == GRAPHSHOT_STATUS_BAD_CALL);
  EXPECT(graphshot_session_next_token(session, &token, &stop) == GRAPHSHOT_STATUS_BAD_CALL);
  graphshot_session_free(session);
  graphshot_engine_free(engine);
  graphshot_plan_free(plan);
}

int main(int argc, char** argv) {
  EXPECT(argc > 2 && !strcmp(graphshot_last_error(), "") && strchr(graphshot_version(), '.'));
  graphshot_plan* plan = NULL;
  FAILS(graphshot_plan_load("absent.shot", &plan), IO, "absent.shot");
  FAILS(graphshot_plan_load(NULL, &plan), BAD_CALL, "`path` is null");
  FAILS(graphshot_plan_load(argv[1], NULL), BAD_CALL, "`plan` is null");
  FAILS(graphshot_session_wait(NULL), BAD_CALL, "`session` is null");
  graphshot_session_free(NULL);

  SUCCEEDS(graphshot_plan_load(argv[1], &plan));
  lists_its_ports(plan);
  graphshot_plan_free(plan);
  plan = from_memory(argv[1]);
  lists_its_ports(plan);

  if (argc > 3) {
    runs(plan);
    keeps_and_resets_state(argv[2]);
  } else {
    graphshot_engine* engine = NULL;
    FAILS(graphshot_engine_new(plan, 0, &engine), NO_DEVICE, "");
    graphshot_plan_free(plan);
  }
  puts("passed");
}
