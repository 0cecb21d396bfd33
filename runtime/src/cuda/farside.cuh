// Access to farside's shared arrays from inside a kernel. It needs compute capability 7.0 and C++17.
//
// Memory that the GPU has mapped is accessed by loads and stores. Every other access is a request to a proxy thread on
// the host. ring.rs describes that protocol. `Program::header` prepends the constants of ring.rs, the opcodes, and the
// structs of arguments.rs.

namespace farside {
namespace detail {

typedef unsigned long long u64;

template <class T> __device__ T load_volatile(const T* address) { return *(const volatile T*)address; }
template <class T> __device__ void store_volatile(T* address, T value) { *(volatile T*)address = value; }

// The widest unsigned type, up to 64 bits, in which a value with this alignment can be loaded and stored.
template <int Alignment> struct AccessUnit { typedef u64 type; };
template <> struct AccessUnit<1> { typedef unsigned char type; };
template <> struct AccessUnit<2> { typedef unsigned short type; };
template <> struct AccessUnit<4> { typedef unsigned type; };

enum : u64 {
  // Is set in an entry of `address_table` if that partition is on another GPU.
  PEER_MEMORY_BIT = 1,
};

enum : unsigned {
  POLLS_PER_ABORT_CHECK = 1024,
  SERVED_POLL_NANOSECONDS = 500,
  SLOT_POLL_NANOSECONDS = 2000,
};

__device__ inline u64* get_device_words(const ArrayDescriptor& array) { return (u64*)array.device_words; }
__device__ inline u64* get_pinned_words(const ArrayDescriptor& array) { return (u64*)array.pinned_words; }

__device__ inline unsigned get_thread_index_in_block() {
  return threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
}

// Copies SERVED and ABORT_FLAG to the device words, unless another thread is doing so. Thousands of threads that polled
// the pinned words directly would saturate the bus.
__device__ inline void refresh_cached_words(const ArrayDescriptor& array) {
  u64* device_words = get_device_words(array);
  if (load_volatile(device_words + CACHE_LOCK) || atomicExch(device_words + CACHE_LOCK, 1ull)) return;
  const u64 served_count = load_volatile(get_pinned_words(array) + SERVED);
  const u64 abort_flag = load_volatile(get_pinned_words(array) + ABORT_FLAG);
  __threadfence_system();
  atomicMax(device_words + CACHED_SERVED, served_count);
  atomicMax(device_words + CACHED_ABORT_FLAG, abort_flag);
  atomicExch(device_words + CACHE_LOCK, 0ull);
}

// Returns true once `is_ready()` does, or false if the job has failed.
template <class Predicate>
__device__ bool spin_until(const ArrayDescriptor& array, unsigned sleep_nanoseconds, Predicate is_ready) {
  for (unsigned poll_count = 1; !is_ready(); poll_count++) {
    if (poll_count % POLLS_PER_ABORT_CHECK == 0) {
      refresh_cached_words(array);
      if (load_volatile(get_device_words(array) + CACHED_ABORT_FLAG)) return false;
    }
    __nanosleep(sleep_nanoseconds);
  }
  return true;
}

// Waits until the host has served `request_count` requests.
__device__ inline void wait_until_served(const ArrayDescriptor& array, u64 request_count) {
  spin_until(array, SERVED_POLL_NANOSECONDS, [&] {
    const bool is_served = load_volatile(get_device_words(array) + CACHED_SERVED) >= request_count;
    if (!is_served) refresh_cached_words(array);
    return is_served;
  });
  __threadfence();
}

// Reports an invalid access, if it is the first. The host then aborts the job.
__device__ inline void report_fault(const ArrayDescriptor& array, u64 index, u64 length) {
  if (atomicExch(get_device_words(array) + FAULT_FLAG, 1ull)) return;
  store_volatile(get_pinned_words(array) + FAULT_INDEX, index);
  store_volatile(get_pinned_words(array) + FAULT_LENGTH, length);
  __threadfence_system();
  store_volatile(get_pinned_words(array) + FAULT_ARRAY, array.array_index + 1);
}

// Requests an operation on the `value_bytes` at `field_offset` in element `index`. If `needs_result`, waits for the
// result and returns it. The lanes of a warp that differ only in `index`, `value` and `expected` share one slot.
__device__ __noinline__ inline u64 send_request(const ArrayDescriptor& array, unsigned opcode, unsigned value_bytes,
                                                bool is_signed, u64 field_offset, u64 index, u64 value, u64 expected,
                                                bool needs_result) {
  // Find the group of lanes that share the slot. The lowest is its leader.
  const u64 group_key =
      array.array_index << 48 | field_offset << 16 | opcode << 8 | value_bytes << 2 | is_signed << 1 | needs_result;
  const unsigned group_mask = __match_any_sync(__activemask(), group_key);
  const unsigned lane = get_thread_index_in_block() % LANES_PER_WARP;
  const unsigned lane_count = __popc(group_mask);
  const unsigned position = __popc(group_mask & ((1u << lane) - 1));
  const bool is_leader = position == 0;
  const unsigned follower_mask = group_mask & (group_mask - 1);
  const int leader_lane = __ffs(group_mask) - 1;

  // Classify the group's indices.
  const u64 first_index = __shfl_sync(group_mask, index, leader_lane);
  const int second_lane = follower_mask ? __ffs(follower_mask) - 1 : leader_lane;
  const u64 stride = __shfl_sync(group_mask, index, second_lane) - first_index;
#ifdef FARSIDE_NO_WARP_DETECTION
  const bool is_affine = false;
#else
  const bool is_affine = __all_sync(group_mask, index == first_index + position * stride);
#endif
  const bool is_uniform =
      is_affine && stride == 0 && (opcode == Get || opcode == Add || opcode >= OPCODE_ADD_SIGNAL || lane_count == 1);

  // A combined add sends the sum of the operands. Each lane's result is the old value plus those of the lower lanes.
  u64 prefix_sum = 0;
  if (is_uniform && opcode != Get) {
    u64 sum = 0;
    for (unsigned remaining_mask = group_mask; remaining_mask; remaining_mask &= remaining_mask - 1) {
      const int source_lane = __ffs(remaining_mask) - 1;
      if (source_lane == lane) prefix_sum = sum;
      sum += __shfl_sync(group_mask, value, source_lane);
    }
    value = sum;
  }

  // Acquire a slot.
  u64 ticket = 0;
  if (is_leader) {
    ticket = atomicAdd(get_device_words(array) + NEXT_TICKET, 1ull);
    spin_until(array, SLOT_POLL_NANOSECONDS, [&] {
      return load_volatile(get_device_words(array) + SLOT_GENERATIONS + ticket % SLOT_COUNT) == ticket / SLOT_COUNT;
    });
    if (ticket >= SLOT_COUNT) wait_until_served(array, ticket - SLOT_COUNT + 1);
  }
  ticket = __shfl_sync(group_mask, ticket, leader_lane);
  __syncwarp(group_mask);

  // Fill it and publish it.
  u64* slot = get_pinned_words(array) + FIRST_SLOT + ticket % SLOT_COUNT * SLOT_WORDS;
  if (is_leader) {
    slot[ARRAY_INDEX] = array.array_index;
    slot[OPCODE] = opcode;
    slot[VALUE_BYTES] = value_bytes;
    slot[IS_SIGNED] = is_signed;
    slot[FIELD_OFFSET] = field_offset;
    slot[INDEX_PATTERN] = is_uniform ? PATTERN_UNIFORM : is_affine ? PATTERN_AFFINE : PATTERN_INDEXED;
    slot[VALUE_COUNT] = is_uniform ? 1 : lane_count;
    if (is_affine) {
      slot[INDICES] = first_index;
      slot[INDICES + 1] = stride;
    }
  }
  if (!is_affine) slot[INDICES + position] = index;
  if (opcode != Get && (!is_uniform || is_leader)) slot[VALUES + position] = value;
  if (opcode == CompareExchange) slot[EXPECTED_VALUES + position] = expected;
  __threadfence_system();
  __syncwarp(group_mask);
  if (is_leader) store_volatile(slot + READY, ticket + 1);

  // Read the results, and release the slot.
  u64 result = 0;
  if (needs_result) {
    if (is_leader) wait_until_served(array, ticket + 1);
    __syncwarp(group_mask);
    result = load_volatile(slot + VALUES + (is_uniform ? 0 : position)) + prefix_sum;
    __threadfence();
    __syncwarp(group_mask);
  }
  if (is_leader) {
    store_volatile(get_device_words(array) + SLOT_GENERATIONS + ticket % SLOT_COUNT, ticket / SLOT_COUNT + 1);
  }
  return result;
}

// Mirrors `FastDivisor::divide`.
__device__ inline u64 divide(u64 dividend, const Divisor& divisor) {
  return __umul64hi(dividend << 1, divisor.multiplier) >> divisor.shift;
}

struct ElementLocation {
  u64 owner;
  u64 local_index;  // in the owner's partition
};

// Mirrors `Distribution::locate`.
__device__ inline ElementLocation locate_element(const ArrayDescriptor& array, u64 index) {
  const u64 block_index = divide(index, array.divisors[0]);
  if (array.is_cyclic) {
    const u64 cycle = divide(block_index, array.divisors[1]);
    const u64 local_index = index - (block_index - cycle) * array.block_length;
    return {block_index - cycle * array.ranks, local_index};
  }
  // `block_index` is correct in a long block, and `short_block_index` in a short one. Elsewhere each is too small.
  const u64 shifted_index = index > array.long_block_count ? index - array.long_block_count : 0;
  const u64 short_block_index = divide(shifted_index, array.divisors[1]);
  const u64 owner = block_index > short_block_index ? block_index : short_block_index;
  const u64 block_start =
      owner * array.block_length + (owner < array.long_block_count ? owner : array.long_block_count);
  return {owner, index - block_start};
}

}  // namespace detail

// One element of a shared array, or a field of one. If its index was out of range, its operations do nothing.
template <class T> struct Element {
  typedef detail::u64 u64;
  typedef typename detail::AccessUnit<alignof(T)>::type Unit;
  static constexpr int UNIT_COUNT = sizeof(T) / sizeof(Unit);

  const detail::ArrayDescriptor& array;
  u64 index;
  u64 field_offset;   // in bytes
  char* address;      // null unless this GPU has mapped the element
  bool is_valid;
  bool is_on_device;  // in this GPU's own memory, as its atomics require

  __device__ T get() const {
    union { Unit units[UNIT_COUNT]; T value; } result = {};
    for (int i = 0; i < UNIT_COUNT && is_valid; i++) {
      if (address) result.units[i] = detail::load_volatile((const Unit*)address + i);
      else result.units[i] = (Unit)send_unit_request(detail::Get, i, 0, 0, /*needs_result=*/true);
    }
    return result.value;
  }

  __device__ void put(const T& value) const {
    union { T value; Unit units[UNIT_COUNT]; } source = {value};
    for (int i = 0; i < UNIT_COUNT && is_valid; i++) {
      if (address) detail::store_volatile((Unit*)address + i, source.units[i]);
      else send_unit_request(detail::Put, i, source.units[i], 0, /*needs_result=*/false);
    }
  }

  // Writes `value` and increments `signal`. A thread that observes the increment also observes `value`.
  __device__ void put_signal(const T& value, const Element<Signal>& signal) const;

  // Returns a field, as in `cells[i].field(&Cell::heat)`.
  template <class Field, class Struct> __device__ Element<Field> field(Field Struct::*member) const {
    // Any non-null address serves to compute the offset.
    const Struct* base = (const Struct*)(address ? address : (char*)array.device_words);
    return project<Field>((const char*)&(base->*member) - (const char*)base, /*is_in_bounds=*/true);
  }

  // Returns one item of a value that is an array.
  template <class ArrayType = T> __device__ Element<typename ArrayType::Item> at(u64 item_index) const {
    typedef typename ArrayType::Item Item;
    if (item_index >= ArrayType::LENGTH) detail::report_fault(array, item_index, ArrayType::LENGTH);
    return project<Item>(item_index * sizeof(Item), item_index < ArrayType::LENGTH);
  }

  // Atomics on integers of 32 and 64 bits. All but `add` wait for the old value, and return it.
  __device__ void add(T value) const { apply_atomic(detail::Add, value, 0, /*needs_result=*/false); }
  __device__ T fetch_add(T value) const { return apply_atomic(detail::Add, value); }
  __device__ T fetch_sub(T value) const { return apply_atomic(detail::Add, (T)(0 - (Unit)value)); }
  __device__ T fetch_and(T value) const { return apply_atomic(detail::And, value); }
  __device__ T fetch_or(T value) const { return apply_atomic(detail::Or, value); }
  __device__ T fetch_xor(T value) const { return apply_atomic(detail::Xor, value); }
  __device__ T fetch_min(T value) const { return apply_atomic(detail::Min, value); }
  __device__ T fetch_max(T value) const { return apply_atomic(detail::Max, value); }
  __device__ T swap(T value) const { return apply_atomic(detail::Swap, value); }
  __device__ T compare_exchange(T expected, T value) const {
    return apply_atomic(detail::CompareExchange, value, expected);
  }

  // Increments a Signal. The increment is ordered after this thread's earlier writes to this GPU's memory, and after
  // the writes that it has flushed.
  __device__ void raise() const {
    static_assert(sizeof(((T*)0)->signal_count), "`raise` needs an element of type Signal");
    __threadfence();
    if (is_on_device) atomicAdd((u64*)address, 1ull);
    else if (is_valid) send_unit_request(detail::OPCODE_ADD_SIGNAL, 0, 1, 0, /*needs_result=*/false);
  }

  // Waits until a Signal's count is at least `count`. Returns false if the job has failed.
  __device__ bool wait(u64 count) const {
    const bool is_reached = detail::spin_until(array, 0, [&] { return get().signal_count >= count; });
    __threadfence();
    return is_reached;
  }

 private:
  // Returns the `Field` at `byte_offset` in this value.
  template <class Field> __device__ Element<Field> project(u64 byte_offset, bool is_in_bounds) const {
    char* field_address = address && is_in_bounds ? address + byte_offset : nullptr;
    return {array, index, field_offset + byte_offset, field_address, is_valid && is_in_bounds,
            is_on_device && is_in_bounds};
  }

  __device__ u64 send_unit_request(unsigned opcode, int unit_index, u64 value, u64 expected, bool needs_result,
                                   bool is_signed = false) const {
    return detail::send_request(array, opcode, sizeof(Unit), is_signed, field_offset + unit_index * sizeof(Unit), index,
                                value, expected, needs_result);
  }

  __device__ T apply_atomic(int opcode, T value, T expected = 0, bool needs_result = true) const {
    static_assert((sizeof(T) == 4 || sizeof(T) == 8) && (T)1 / 2 == 0,
                  "atomics in a kernel need an integer type of 32 or 64 bits");
    if (!is_on_device) {
      if (!is_valid) return 0;
      // If the element is mapped from another GPU, wait, so that a later direct load cannot overtake the request.
      const bool must_wait = needs_result || address;
      const bool is_signed = (T)-1 < (T)1;
      return (T)send_unit_request(opcode, 0, (Unit)value, (Unit)expected, must_wait, is_signed);
    }
    Unit* word = (Unit*)address;
    switch (opcode) {
      case detail::Add: return atomicAdd(word, (Unit)value);
      case detail::And: return atomicAnd(word, (Unit)value);
      case detail::Or: return atomicOr(word, (Unit)value);
      case detail::Xor: return atomicXor(word, (Unit)value);
      case detail::Min: return atomicMin((T*)word, value);
      case detail::Max: return atomicMax((T*)word, value);
      case detail::Swap: return atomicExch(word, (Unit)value);
      default: return atomicCAS(word, (Unit)expected, (Unit)value);
    }
  }
};

// The groups of threads that can cooperate on a transfer. Every thread of the group must make the same call.
// `member()` is the calling thread's index in the group.
struct Thread {
  __device__ unsigned member() const { return 0; }
  __device__ unsigned size() const { return 1; }
  __device__ void sync() const {}
};

struct Block {
  __device__ unsigned member() const { return detail::get_thread_index_in_block(); }
  __device__ unsigned size() const { return blockDim.x * blockDim.y * blockDim.z; }
  __device__ void sync() const { __syncthreads(); }
};

// All 32 lanes must be active.
struct Warp {
  __device__ unsigned member() const { return detail::get_thread_index_in_block() % detail::LANES_PER_WARP; }
  __device__ unsigned size() const { return detail::LANES_PER_WARP; }
  __device__ void sync() const { __syncwarp(~0u); }
};

// Completes this thread's earlier writes to `array`.
__device__ inline void flush(const detail::ArrayDescriptor& array) {
  if (array.needs_proxy) detail::send_request(array, detail::OPCODE_FLUSH, 0, false, 0, 0, 0, 0, /*needs_result=*/true);
  else __threadfence();
}

template <class T> __device__ void Element<T>::put_signal(const T& value, const Element<Signal>& signal) const {
  put(value);
  // No other case needs a flush: the host executes the ring's requests in order, and `raise` starts with a fence.
  if (!is_on_device && signal.is_on_device) flush(array);
  signal.raise();
}

// The kernel parameter for `Scope::array`.
template <class T> struct Array : detail::ArrayDescriptor {
  typedef detail::u64 u64;

  __device__ u64 size() const { return length; }
  __device__ u64 owner(u64 index) const { return detail::locate_element(*this, index).owner; }

  // Returns this rank's partition, or null if the array is in host memory.
  __device__ T* local() const { return address_table ? ((T* const*)address_table)[rank] : nullptr; }
  __device__ u64 local_size() const { return local_length; }

  __device__ Element<T> operator[](u64 index) const {
    const bool is_valid = index < length && element_bytes == sizeof(T);
    if (!is_valid) {
      const bool is_size_correct = element_bytes == sizeof(T);
      const u64 fault_index = is_size_correct ? index : sizeof(T);
      const u64 fault_length = is_size_correct ? length : detail::ELEMENT_SIZE_MISMATCH;
      detail::report_fault(*this, fault_index, fault_length);
    }
    if (!is_valid || !address_table) return {*this, index, 0, nullptr, is_valid, /*is_on_device=*/false};
    const detail::ElementLocation location = detail::locate_element(*this, index);
    // The entry is 0 if this GPU has not mapped the partition.
    const u64 entry = ((const u64*)address_table)[location.owner];
    char* address = entry ? (char*)((T*)(entry & ~detail::PEER_MEMORY_BIT) + location.local_index) : nullptr;
    const bool is_on_device = entry && !(entry & detail::PEER_MEMORY_BIT);
    return {*this, index, 0, address, /*is_valid=*/true, is_on_device};
  }

  // Writes `count` elements, starting at `first_index`. Every thread of `group` must be able to access `source`.
  template <class Group> __device__ void put(Group group, u64 first_index, const T* source, u64 count) const {
    group.sync();
    for (u64 i = group.member(); i < count; i += group.size()) (*this)[first_index + i].put(source[i]);
    group.sync();
  }

  // Reads `count` elements, starting at `first_index`. Every thread of `group` must be able to access `destination`.
  template <class Group> __device__ void get(Group group, u64 first_index, T* destination, u64 count) const {
    group.sync();
    for (u64 i = group.member(); i < count; i += group.size()) destination[i] = (*this)[first_index + i].get();
    group.sync();
  }

  // Does a `put`, and increments `signal` once. A thread that observes the increment also observes all the elements.
  template <class Group>
  __device__ void put_signal(Group group, u64 first_index, const T* source, u64 count,
                             const Element<Signal>& signal) const {
    put(group, first_index, source, count);
    if (group.member() != 0) return;
    if (signal.is_on_device) flush(*this);
    signal.raise();
  }
};

// The kernel parameter for `Scope::tile`. Indices are relative to the tile's first cell, so the halo before it has
// negative indices.
template <class T, int D> struct Tile : detail::TileDescriptor {
  __device__ long long size(int axis) const { return lengths[axis]; }
  // Returns the coordinate of the tile's first cell in the grid.
  __device__ long long first(int axis) const { return origin[axis]; }

  template <class... Index> __device__ T& operator()(Index... indices) const {
    static_assert(sizeof...(Index) == D, "the number of indices must equal the tile's dimension count D");
    long long offset = 0;
    int axis = 0;
    ((offset += indices * strides[axis++]), ...);
    return ((T*)first_cell)[offset];
  }
};

}  // namespace farside
