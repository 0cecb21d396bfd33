/* The workloads of docs/performance.md in MPI, on two ranks: with RMA, and also with tuned two-sided communication
 * where that is the usual way to write them. */
#include <mpi.h>

#include "common.h"

#define WORLD MPI_COMM_WORLD
#define U64 MPI_UINT64_T
static void barrier(void) { MPI_Barrier(WORLD); }

/* Buckets this rank's indices by owner and exchanges them. Returns the number received. If `positions` is not NULL, it
 * receives the position of each index in `send_indices`. */
static int exchange_indices(const uint64_t *indices, uint32_t *send_indices, uint32_t *received_indices,
                            uint32_t *positions, int *send_counts, int *send_offsets, int *receive_counts,
                            int *receive_offsets) {
  send_offsets[0] = 0;
  send_offsets[1] = UPDATE_COUNT;
  int next[2] = {0, UPDATE_COUNT};
  REPEAT(UPDATE_COUNT) {
    int position = next[indices[i] / TABLE_LENGTH]++;
    send_indices[position] = indices[i] % TABLE_LENGTH;
    if (positions) positions[i] = position;
  }
  send_counts[0] = next[0];
  send_counts[1] = next[1] - UPDATE_COUNT;
  MPI_Alltoall(send_counts, 1, MPI_INT, receive_counts, 1, MPI_INT, WORLD);
  receive_offsets[0] = 0;
  receive_offsets[1] = receive_counts[0];
  MPI_Alltoallv(send_indices, send_counts, send_offsets, MPI_UINT32_T,
                received_indices, receive_counts, receive_offsets, MPI_UINT32_T, WORLD);
  return receive_counts[0] + receive_counts[1];
}

int main(int argc, char **argv) {
  int rank, rank_count;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(WORLD, &rank);
  MPI_Comm_size(WORLD, &rank_count);
  require(rank_count == 2, "needs two ranks");
  const int peer = 1 - rank;

  uint64_t *segment, word = 1, one = 1, fetched;
  MPI_Win win;
  MPI_Win_allocate(SEGMENT_BYTES, 8, MPI_INFO_NULL, WORLD, &segment, &win);
  memset(segment, 0, SEGMENT_BYTES);
  uint64_t *local = memset(malloc(SEGMENT_BYTES), 1, SEGMENT_BYTES);
  uint64_t *indices = malloc(8 * UPDATE_COUNT);
  uint64_t seed = rank + 1;
  REPEAT(UPDATE_COUNT) indices[i] = splitmix64(&seed) % (2 * TABLE_LENGTH);
  MPI_Win_lock_all(0, win);

  long n = scale_count(200000);
  MEASURE("put_8", "rma", n, if (!rank) REPEAT(n) {
    MPI_Put(&word, 1, U64, 1, i % 1024, 1, U64, win);
    MPI_Win_flush(1, win);
  })
  MEASURE("get_8", "rma", n, if (!rank) REPEAT(n) {
    MPI_Get(&word, 1, U64, 1, i % 1024, 1, U64, win);
    MPI_Win_flush_local(1, win);
  })
  MEASURE("fetch_add", "rma", n, if (!rank) REPEAT(n) {
    MPI_Fetch_and_op(&one, &fetched, U64, 1, 0, MPI_SUM, win);
    MPI_Win_flush_local(1, win);
  })
  MEASURE("put_rate", "rma", n * 5, if (!rank) {
    REPEAT(n * 5) MPI_Put(&word, 1, U64, 1, indices[i] % TABLE_LENGTH, 1, U64, win);
    MPI_Win_flush(1, win);
  })
  MEASURE("notify", "send", 2 * n, REPEAT(n) {
    if (!rank) MPI_Send(&word, 1, U64, 1, 0, WORLD);
    MPI_Recv(&word, 1, U64, peer, 0, WORLD, MPI_STATUS_IGNORE);
    if (rank) MPI_Send(&word, 1, U64, 0, 0, WORLD);
  })
  MEASURE("put_64k", "rma", n / 10, if (!rank) REPEAT(n / 10) {
    MPI_Put(local, 8192, U64, 1, 0, 8192, U64, win);
    MPI_Win_flush(1, win);
  })
  MEASURE("put_64m", "rma", 4, if (!rank) REPEAT(4) {
    MPI_Put(local, SEGMENT_BYTES / 8, U64, 1, 0, SEGMENT_BYTES / 8, U64, win);
    MPI_Win_flush(1, win);
  })

  MPI_Datatype column;
  MPI_Type_vector(COLUMN_LENGTH, 1, ROW_PITCH, U64, &column);
  MPI_Type_commit(&column);
  long column_count = scale_count(2000);
  MEASURE("put_column", "rma", column_count, if (!rank) REPEAT(column_count) {
    MPI_Put(local, 1, column, 1, 0, 1, column, win);
    MPI_Win_flush(1, win);
  })
  MEASURE("put_column", "send", column_count, REPEAT(column_count) {
    uint64_t packed[COLUMN_LENGTH];
    if (!rank) {
      for (int k = 0; k < COLUMN_LENGTH; k++) packed[k] = local[k * ROW_PITCH];
      MPI_Send(packed, COLUMN_LENGTH, U64, 1, 0, WORLD);
      MPI_Recv(NULL, 0, U64, 1, 0, WORLD, MPI_STATUS_IGNORE);
    } else {
      MPI_Recv(packed, COLUMN_LENGTH, U64, 0, 0, WORLD, MPI_STATUS_IGNORE);
      for (int k = 0; k < COLUMN_LENGTH; k++) segment[k * ROW_PITCH] = packed[k];
      MPI_Send(NULL, 0, U64, 0, 0, WORLD);
    }
  })
  MEASURE_BUSY("get_busy", "rma", {
    MPI_Get(&word, 1, U64, 1, 0, 1, U64, win);
    MPI_Win_flush(1, win);
  })

  double *terms = calloc(2 << 17, 8);
  REPEAT(1 << 17) terms[i] = i + rank;
  MEASURE("barrier", "collective", n, REPEAT(n) barrier())
  MEASURE("allreduce_8", "collective", n, REPEAT(n) MPI_Allreduce(terms, terms + 1, 1, MPI_DOUBLE, MPI_SUM, WORLD))
  MEASURE("allreduce_1m", "collective", 50,
          REPEAT(50) MPI_Allreduce(terms, terms + (1 << 17), 1 << 17, MPI_DOUBLE, MPI_SUM, WORLD))

  uint32_t *send_indices = malloc(8 * UPDATE_COUNT);
  uint32_t *received_indices = malloc(8 * UPDATE_COUNT);
  uint32_t *positions = malloc(4 * UPDATE_COUNT);
  uint64_t *replies = malloc(16 * UPDATE_COUNT);
  uint64_t *values = malloc(16 * UPDATE_COUNT);
  uint64_t total = 0;
  int send_counts[2], send_offsets[2], receive_counts[2], receive_offsets[2];
  long sampled_count = scale_count(UPDATE_COUNT / 8);
  MEASURE("histogram", "rma", sampled_count, {
    REPEAT(sampled_count)
      MPI_Accumulate(&one, 1, U64, indices[i] / TABLE_LENGTH, indices[i] % TABLE_LENGTH, 1, U64, MPI_SUM, win);
    MPI_Win_flush_all(win);
    barrier();
  })
  memset(segment, 0, 8 * TABLE_LENGTH);
  MEASURE("histogram", "bucketed", UPDATE_COUNT, {
    int received_count = exchange_indices(indices, send_indices, received_indices, NULL,
                                          send_counts, send_offsets, receive_counts, receive_offsets);
    REPEAT(received_count) segment[received_indices[i]]++;
    barrier();
  })
  REPEAT(TABLE_LENGTH) total += segment[i];
  MPI_Allreduce(MPI_IN_PLACE, &total, 1, U64, MPI_SUM, WORLD);
  require(!is_selected("histogram", argc, argv) || total == 2ull * UPDATE_COUNT * (SAMPLE_COUNT + 1), "histogram");

  REPEAT(TABLE_LENGTH) segment[i] = (uint64_t)rank * TABLE_LENGTH + i;
  for (int affine = 0; affine < 2; affine++) {
    const char *name = affine ? "gather_affine" : "gather";
    if (affine) REPEAT(UPDATE_COUNT) indices[i] = 2 * i + rank;
    MEASURE(name, "rma", sampled_count, {
      REPEAT(sampled_count)
        MPI_Get(local + i, 1, U64, indices[i * (UPDATE_COUNT / sampled_count)] / TABLE_LENGTH,
                indices[i * (UPDATE_COUNT / sampled_count)] % TABLE_LENGTH, 1, U64, win);
      MPI_Win_flush_all(win);
      barrier();
    })
    MEASURE(name, "bucketed", UPDATE_COUNT, {
      int received_count = exchange_indices(indices, send_indices, received_indices, positions,
                                            send_counts, send_offsets, receive_counts, receive_offsets);
      REPEAT(received_count) replies[i] = segment[received_indices[i]];
      MPI_Alltoallv(replies, receive_counts, receive_offsets, U64, values, send_counts, send_offsets, U64, WORLD);
      REPEAT(UPDATE_COUNT) local[i] = values[positions[i]];
      barrier();
    })
    require(!is_selected(name, argc, argv) || !memcmp(local, indices, 8 * UPDATE_COUNT), name);
  }

  MPI_Win_unlock_all(win);
  MPI_Win_free(&win);
  return MPI_Finalize();
}
