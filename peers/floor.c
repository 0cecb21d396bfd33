/* Lower bounds ("floor") for the workloads of docs/performance.md, measured without any communication library.
 * With PEER_NETWORK set it measures loopback TCP, otherwise shared memory. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sched.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common.h"

static int rank;
static struct { _Alignas(128) atomic_long arrived, ping[32], word; } *shared;

static void barrier(void) {
  static long round;
  round += 2;
  shared->arrived++;
  while (shared->arrived < round) {}
}

static void pin_to_cpu(void) {
  cpu_set_t allowed, selected;
  sched_getaffinity(0, sizeof allowed, &allowed);
  CPU_ZERO(&selected);
  for (int cpu = 0, allowed_index = 0; cpu < CPU_SETSIZE; cpu++)
    if (CPU_ISSET(cpu, &allowed) && allowed_index++ == rank) CPU_SET(cpu, &selected);
  sched_setaffinity(0, sizeof selected, &selected);
}

static void send_all(int fd, const char *source, long remaining_bytes) {
  while (remaining_bytes) {
    const long byte_count = write(fd, source, remaining_bytes);
    require(byte_count > 0, "write");
    source += byte_count;
    remaining_bytes -= byte_count;
  }
}

static void spin_receive(int fd, char *destination, long remaining_bytes) {
  while (remaining_bytes) {
    while (!poll(&(struct pollfd){fd, POLLIN, 0}, 1, 0)) {} /* recv would hold the socket's lock */
    const long byte_count = recv(fd, destination, remaining_bytes, MSG_DONTWAIT);
    require(byte_count != 0, "peer closed");
    if (byte_count > 0) {
      destination += byte_count;
      remaining_bytes -= byte_count;
    }
  }
}

/* Both ranks send and receive `bytes` concurrently. */
static void send_receive(int fd, const char *source, char *destination, long bytes) {
  long sent_bytes = 0;
  long received_bytes = 0;
  while (sent_bytes < bytes || received_bytes < bytes) {
    if (sent_bytes < bytes) {
      const long byte_count = send(fd, source + sent_bytes, bytes - sent_bytes, MSG_DONTWAIT);
      if (byte_count > 0) sent_bytes += byte_count;
    }
    if (received_bytes < bytes && poll(&(struct pollfd){fd, POLLIN, 0}, 1, 0)) {
      const long byte_count = recv(fd, destination + received_bytes, bytes - received_bytes, MSG_DONTWAIT);
      if (byte_count > 0) received_bytes += byte_count;
    }
  }
}

static void put_and_acknowledge(int fd, char *buffer, long bytes) {
  if (rank) {
    spin_receive(fd, buffer, bytes);
    send_all(fd, buffer, 8);
  } else {
    send_all(fd, buffer, bytes);
    spin_receive(fd, buffer, 8);
  }
}

int main(int argc, char **argv) {
  shared = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  char *segment = mmap(NULL, SEGMENT_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
  socklen_t size = sizeof address;
  int listener = socket(AF_INET, SOCK_STREAM, 0);
  int fd = socket(AF_INET, SOCK_STREAM, 0);
  int enable = 1;
  require(!bind(listener, (void *)&address, size) && !listen(listener, 1) &&
          !getsockname(listener, (void *)&address, &size) && !connect(fd, (void *)&address, size), "socket");
  rank = fork() == 0;
  if (rank) {
    close(fd);
    fd = accept(listener, NULL, NULL);
  }
  setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &enable, sizeof enable);
  pin_to_cpu();
  char *local = memset(malloc(SEGMENT_BYTES), 1, SEGMENT_BYTES);
  long n = scale_count(200000);
  long sequence_number = 0;

  if (getenv("PEER_NETWORK")) {
    MEASURE("put_8", "floor", n, REPEAT(n) put_and_acknowledge(fd, local, 8))
    MEASURE("get_8", "floor", n, REPEAT(n) put_and_acknowledge(fd, local, 8))
    MEASURE("fetch_add", "floor", n, REPEAT(n) put_and_acknowledge(fd, local, 8))
    MEASURE("notify", "floor", 2 * n, REPEAT(n) put_and_acknowledge(fd, local, 8))
    MEASURE("barrier", "floor", n, REPEAT(n) {
      send_all(fd, local, 8);
      spin_receive(fd, local, 8);
    })
    MEASURE("allreduce_8", "floor", n, REPEAT(n) {
      send_all(fd, local, 8);
      spin_receive(fd, local, 8);
    })
    MEASURE("put_64k", "floor", n / 10, REPEAT(n / 10) put_and_acknowledge(fd, local, 65536))
    MEASURE("put_64m", "floor", 4, REPEAT(4) put_and_acknowledge(fd, local, SEGMENT_BYTES))
    MEASURE("put_column", "floor", 200, REPEAT(200) {
      long packed[COLUMN_LENGTH];
      if (!rank) for (int k = 0; k < COLUMN_LENGTH; k++) packed[k] = ((long *)local)[k * ROW_PITCH];
      put_and_acknowledge(fd, (char *)packed, sizeof packed);
    })
    MEASURE("allreduce_1m", "floor", 50, REPEAT(50) send_receive(fd, local, local + (1 << 20), 1 << 20))
  } else {
    volatile long *words = (long *)segment;
    MEASURE("put_8", "floor", n, if (!rank) REPEAT(n) {
      words[i % 1024] = i;
      atomic_thread_fence(memory_order_seq_cst);
    })
    MEASURE("fetch_add", "floor", n, if (!rank) REPEAT(n) shared->word++)
    MEASURE("notify", "floor", 2 * n, REPEAT(n) {
      sequence_number++;
      while (rank && atomic_load_explicit(shared->ping + 16, memory_order_acquire) < sequence_number) {}
      atomic_store_explicit(shared->ping + (rank ? 31 : 16), sequence_number, memory_order_release);
      while (!rank && atomic_load_explicit(shared->ping + 31, memory_order_acquire) < sequence_number) {}
    })
    MEASURE("barrier", "floor", n, REPEAT(n) barrier())
    MEASURE("allreduce_8", "floor", n, REPEAT(n) barrier())
    MEASURE("put_64k", "floor", n / 10, if (!rank) REPEAT(n / 10) {
      memcpy(segment, local, 65536);
      atomic_thread_fence(memory_order_seq_cst);
    })
    MEASURE("put_64m", "floor", 4, if (!rank) REPEAT(4) {
      memcpy(segment, local, SEGMENT_BYTES);
      atomic_thread_fence(memory_order_seq_cst);
    })
    MEASURE("put_column", "floor", 2000, if (!rank) REPEAT(2000)
      for (int k = 0; k < COLUMN_LENGTH; k++) words[k * ROW_PITCH] = ((long *)local)[k * ROW_PITCH])
    MEASURE_BUSY("get_busy", "floor", sequence_number += words[0])

    uint64_t *indices = malloc(8 * UPDATE_COUNT);
    uint64_t *table = (uint64_t *)segment;
    uint64_t *values = (uint64_t *)local;
    uint64_t seed = rank + 1;
    REPEAT(UPDATE_COUNT) indices[i] = splitmix64(&seed) % (2 * TABLE_LENGTH);
    MEASURE("put_rate", "floor", UPDATE_COUNT, if (!rank) REPEAT(UPDATE_COUNT) words[indices[i] % TABLE_LENGTH] = i)
    MEASURE("histogram", "floor", UPDATE_COUNT,
            REPEAT(UPDATE_COUNT) table[rank * TABLE_LENGTH + indices[i] % TABLE_LENGTH]++; barrier())
    MEASURE("gather", "floor", UPDATE_COUNT, REPEAT(UPDATE_COUNT) values[i] = table[indices[i]]; barrier())
    REPEAT(UPDATE_COUNT) indices[i] = 2 * i + rank;
    MEASURE("gather_affine", "floor", UPDATE_COUNT, REPEAT(UPDATE_COUNT) values[i] = table[indices[i]]; barrier())
  }
  if (!rank) wait(NULL);
}
