// Checks that end the program with the line at fault.

#include <graphshot.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPECT(condition)                                                               \
  do {                                                                                  \
    if (!(condition)) {                                                                 \
      fprintf(stderr, "line %d: %s (%s)\n", __LINE__, #condition, graphshot_last_error()); \
      exit(1);                                                                          \
    }                                                                                   \
  } while (0)
#define SUCCEEDS(call) EXPECT((call) == GRAPHSHOT_STATUS_OK)
#define FAILS(call, status, words) \
  EXPECT((call) == GRAPHSHOT_STATUS_##status && strstr(graphshot_last_error(), words))
