/* The workloads of docs/performance.md in OpenSHMEM 1.4, on two ranks. */
#include <shmem.h>

#include "common.h"

static void barrier(void) { shmem_barrier_all(); }

int main(int argc, char **argv) {
  shmem_init();
  const int rank = shmem_my_pe(), peer = 1 - rank;
  require(shmem_n_pes() == 2, "needs two ranks");

  long *segment = shmem_calloc(SEGMENT_BYTES, 1);
  long *flag = shmem_calloc(1, 64);
  long sequence_number = 0;
  long *local = memset(malloc(SEGMENT_BYTES), 1, SEGMENT_BYTES);
  volatile long sink;
  uint64_t *indices = malloc(8 * UPDATE_COUNT);
  uint64_t seed = rank + 1;
  REPEAT(UPDATE_COUNT) indices[i] = splitmix64(&seed) % (2 * TABLE_LENGTH);

  long n = scale_count(200000);
  long column_count = scale_count(2000);
  long sampled_count = scale_count(UPDATE_COUNT / 8);
  MEASURE("put_8", "shmem", n, if (!rank) REPEAT(n) {
    shmem_long_p(segment + i % 1024, i, 1);
    shmem_quiet();
  })
  MEASURE("get_8", "shmem", n, if (!rank) REPEAT(n) sink = shmem_long_g(segment + i % 1024, 1))
  MEASURE("fetch_add", "shmem", n, if (!rank) REPEAT(n) sink = shmem_long_atomic_fetch_add(segment, 1, 1))
  MEASURE("put_rate", "shmem", n * 5, if (!rank) {
    REPEAT(n * 5) shmem_long_p(segment + indices[i] % TABLE_LENGTH, i, 1);
    shmem_quiet();
  })
  MEASURE("notify", "shmem", 2 * n, REPEAT(n) {
    sequence_number++;
    if (rank) shmem_long_wait_until(flag, SHMEM_CMP_GE, sequence_number);
    shmem_long_p(flag + 1, sequence_number, peer);
    shmem_fence();
    shmem_long_p(flag, sequence_number, peer);
    if (!rank) shmem_long_wait_until(flag, SHMEM_CMP_GE, sequence_number);
  })
  MEASURE("put_64k", "shmem", n / 10, if (!rank) REPEAT(n / 10) {
    shmem_putmem(segment, local, 65536, 1);
    shmem_quiet();
  })
  MEASURE("put_64m", "shmem", 4, if (!rank) REPEAT(4) {
    shmem_putmem(segment, local, SEGMENT_BYTES, 1);
    shmem_quiet();
  })
  MEASURE("put_column", "shmem", column_count, if (!rank) REPEAT(column_count) {
    shmem_long_iput(segment, local, ROW_PITCH, ROW_PITCH, COLUMN_LENGTH, 1);
    shmem_quiet();
  })
  MEASURE_BUSY("get_busy", "shmem", sink = shmem_long_g(segment, 1))
  MEASURE("barrier", "shmem", n, REPEAT(n) barrier())
  MEASURE("histogram", "shmem", sampled_count, {
    REPEAT(sampled_count) shmem_long_atomic_add(segment + indices[i] % TABLE_LENGTH, 1, indices[i] / TABLE_LENGTH);
    barrier();
  })

  REPEAT(TABLE_LENGTH) segment[i] = (long)rank * TABLE_LENGTH + i;
  for (int affine = 0; affine < 2; affine++) {
    const char *name = affine ? "gather_affine" : "gather";
    const long step = UPDATE_COUNT / sampled_count;
    if (affine) REPEAT(UPDATE_COUNT) indices[i] = 2 * i + rank;
    MEASURE(name, "shmem", sampled_count, {
      REPEAT(sampled_count)
        shmem_long_get_nbi(local + i, segment + indices[i * step] % TABLE_LENGTH, 1,
                           indices[i * step] / TABLE_LENGTH);
      barrier();
    })
    if (is_selected(name, argc, argv)) REPEAT(sampled_count) require(local[i] == (long)indices[i * step], name);
  }
  (void)sink;
  shmem_finalize();
}
