/* Four rows of `bench --sizes` in MPI, on two ranks. Usage: sizes BYTES..., the largest last. */
#include <mpi.h>

#include "common.h"

static int rank;
static MPI_Win win;
static double *source, *result;

static void put(int word_count) {
  if (rank != 0) return;
  MPI_Put(source, word_count, MPI_DOUBLE, 1, 0, word_count, MPI_DOUBLE, win);
  MPI_Win_flush(1, win);
}
static void get(int word_count) {
  if (rank != 0) return;
  MPI_Get(result, word_count, MPI_DOUBLE, 1, 0, word_count, MPI_DOUBLE, win);
  MPI_Win_flush_local(1, win);
}
static void broadcast(int word_count) { MPI_Bcast(source, word_count, MPI_DOUBLE, 0, MPI_COMM_WORLD); }
static void sum_each(int word_count) { MPI_Allreduce(source, result, word_count, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD); }

/* Returns the slower rank's time for `iteration_count` operations, in nanoseconds. */
static double time_operation(void (*operation)(int), int word_count, long iteration_count) {
  MPI_Barrier(MPI_COMM_WORLD);
  double start = get_time_ns();
  REPEAT(iteration_count) operation(word_count);
  double elapsed = get_time_ns() - start;
  MPI_Allreduce(MPI_IN_PLACE, &elapsed, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
  return elapsed;
}

static void measure_row(const char *name, void (*operation)(int), int argc, char **argv) {
  if (!rank) printf("%s", name);
  for (int argument_index = 1; argument_index < argc; argument_index++) {
    const int word_count = atol(argv[argument_index]) / 8;
    double samples[SAMPLE_COUNT];
    long iteration_count = 1;
    operation(word_count);
    while (time_operation(operation, word_count, iteration_count) < 2e6) iteration_count *= 2;
    REPEAT(SAMPLE_COUNT) samples[i] = time_operation(operation, word_count, iteration_count) / iteration_count;
    if (!rank) printf(" %.1f", compute_median(samples));
  }
  if (!rank) printf("\n");
}

int main(int argc, char **argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  const long max_bytes = atol(argv[argc - 1]);
  void *segment;
  MPI_Win_allocate(max_bytes, 8, MPI_INFO_NULL, MPI_COMM_WORLD, &segment, &win);
  memset(segment, 0, max_bytes);
  source = malloc(max_bytes);
  result = malloc(max_bytes);
  REPEAT(max_bytes / 8) source[i] = result[i] = 1;
  MPI_Win_lock_all(0, win);
  measure_row("put", put, argc, argv);
  measure_row("get", get, argc, argv);
  measure_row("broadcast", broadcast, argc, argv);
  measure_row("sum_each", sum_each, argc, argv);
  require(result[max_bytes / 8 - 1] == 2, "sum_each");
  MPI_Win_unlock_all(win);
  MPI_Win_free(&win);
  return MPI_Finalize();
}
