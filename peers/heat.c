/* The heat problem of docs/heat.md in MPI: a slab decomposition, with the halo exchange overlapped with computation.
 * Usage: heat STEPS ROWS COLUMNS | heat STEPS PLANES ROWS COLUMNS. Also the reference for checksums. */
#include <inttypes.h>
#include <mpi.h>

#include "common.h"

static long dimension_count, planes, rows, columns; /* in 2-D, `planes` counts rows and `rows` is 1 */

static void update_slabs(const double *restrict u, double *restrict v, long first, long last) {
  const long slab_length = rows * columns;
  const long boundary_width = dimension_count == 3;
  for (long p = first; p <= last; p++)
    for (long r = boundary_width; r < rows - boundary_width; r++) {
      const double *in = u + p * slab_length + r * columns;
      double *out = v + p * slab_length + r * columns;
      if (dimension_count == 2)
        for (long c = 1; c < columns - 1; c++)
          out[c] = ((in[c - slab_length] + in[c + slab_length]) + (in[c - 1] + in[c + 1])) * 0.25;
      else
        for (long c = 1; c < columns - 1; c++)
          out[c] = (((in[c - slab_length] + in[c + slab_length]) + (in[c - columns] + in[c + columns])) +
                    (in[c - 1] + in[c + 1])) * (1.0 / 6.0);
    }
}

int main(int argc, char **argv) {
  int rank, rank_count;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &rank_count);
  require(argc == 4 || argc == 5, "usage: heat STEPS [PLANES] ROWS COLUMNS");
  const long steps = atol(argv[1]);
  dimension_count = argc - 2;
  planes = atol(argv[2]);
  rows = dimension_count == 3 ? atol(argv[3]) : 1;
  columns = atol(argv[argc - 1]);
  require(planes >= 2 * rank_count, "needs two slabs a rank");

  /* Local slabs 1 to `slab_count` are the global slabs from `first_slab` on. The slabs before and after them are halos. */
  const long slab_length = rows * columns;
  const long first_slab = planes * rank / rank_count;
  const long slab_count = planes * (rank + 1) / rank_count - first_slab;
  double *u = calloc((slab_count + 2) * slab_length, 8);
  double *v = calloc((slab_count + 2) * slab_length, 8);
  for (long p = 1; p <= slab_count; p++)
    for (long r = 0; r < rows; r++)
      for (long c = 0; c < columns; c++) {
        long global_slab = first_slab + p - 1;
        long hash = dimension_count == 2 ? 31 * global_slab + 17 * c : 7 * global_slab + 31 * r + 17 * c;
        u[p * slab_length + r * columns + c] = v[p * slab_length + r * columns + c] =
            (double)(hash % 101) / 101.0;
      }

  const int up = rank ? rank - 1 : MPI_PROC_NULL;
  const int down = rank + 1 < rank_count ? rank + 1 : MPI_PROC_NULL;
  MPI_Barrier(MPI_COMM_WORLD);
  double start = get_time_ns();
  REPEAT(steps) {
    MPI_Request requests[4];
    MPI_Irecv(u, slab_length, MPI_DOUBLE, up, 0, MPI_COMM_WORLD, requests);
    MPI_Irecv(u + (slab_count + 1) * slab_length, slab_length, MPI_DOUBLE, down, 0, MPI_COMM_WORLD, requests + 1);
    MPI_Isend(u + slab_length, slab_length, MPI_DOUBLE, up, 0, MPI_COMM_WORLD, requests + 2);
    MPI_Isend(u + slab_count * slab_length, slab_length, MPI_DOUBLE, down, 0, MPI_COMM_WORLD, requests + 3);
    update_slabs(u, v, 2, slab_count - 1);
    MPI_Waitall(4, requests, MPI_STATUSES_IGNORE);
    if (up != MPI_PROC_NULL) update_slabs(u, v, 1, 1);
    if (down != MPI_PROC_NULL) update_slabs(u, v, slab_count, slab_count);
    double *previous = u;
    u = v;
    v = previous;
  }
  MPI_Barrier(MPI_COMM_WORLD);
  double elapsed = get_time_ns() - start;

  uint64_t checksum = 0, bits;
  REPEAT(slab_count * slab_length) {
    memcpy(&bits, u + slab_length + i, 8);
    checksum += bits * (2 * (uint64_t)(first_slab * slab_length + i) + 1);
  }
  MPI_Allreduce(MPI_IN_PLACE, &checksum, 1, MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD);
  if (rank == 0)
    printf("{\"ns_per_step\": %.1f, \"checksum\": \"%016" PRIx64 "\"}\n", steps ? elapsed / steps : 0, checksum);
  return MPI_Finalize();
}
