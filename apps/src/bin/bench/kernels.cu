// The kernels of the workloads in kernels.rs.

typedef unsigned long long u64;

// Ping-pong of one word and its signal between the kernels of two ranks.
extern "C" __global__ void notify(farside::Array<Mailbox> mailboxes, u64 first, u64 count, u64* mismatch_count) {
  const auto local = mailboxes[mailboxes.rank];
  const auto remote = mailboxes[1 - mailboxes.rank];
  for (u64 round = first + 1; round <= first + count; round++) {
    if (mailboxes.rank == 0) remote.field(&Mailbox::word).put_signal(round, remote.field(&Mailbox::arrived));
    if (!local.field(&Mailbox::arrived).wait(round)) return;
    if (local.field(&Mailbox::word).get() != round) ++*mismatch_count;
    if (mailboxes.rank == 1) remote.field(&Mailbox::word).put_signal(round, remote.field(&Mailbox::arrived));
  }
}

// The baseline: the same ping-pong with volatile words, flags and explicit fences.
extern "C" __global__ void notify_cuda(farside::Array<Mailbox> mailboxes, u64 first, u64 count, u64* mismatch_count) {
  volatile u64* local = (u64*)mailboxes[mailboxes.rank].address;
  volatile u64* remote = (u64*)mailboxes[1 - mailboxes.rank].address;
  for (u64 round = first + 1; round <= first + count; round++) {
    if (mailboxes.rank == 0) {
      remote[0] = round;
      __threadfence();
      remote[1] = round;
    }
    while (local[1] < round) {}
    __threadfence();
    if (local[0] != round) ++*mismatch_count;
    if (mailboxes.rank == 1) {
      remote[0] = round;
      __threadfence();
      remote[1] = round;
    }
  }
}

extern "C" __global__ void gather(farside::Array<u64> table, const u64* indices, u64* values) {
  const u64 i = blockIdx.x * blockDim.x + threadIdx.x;
  values[i] = table[indices[i]].get();
}
