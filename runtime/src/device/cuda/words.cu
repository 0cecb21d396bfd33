// Reads or atomically updates a list of elements, with one thread for each.
// builtin_kernels.rs prepends the enums of the opcodes and of the number classes.

typedef unsigned long long u64;

// Mirrors the Rust struct of the same name, which documents the fields.
struct WordKernelArguments {
  const u64* addresses;
  u64 offset;
  u64* values;
  u64 count;
  u64 opcode;
  u64 element_size;
  u64 number_class;
  u64 operand;
  u64 expected;
  u64 elements_per_address;
  u64 stride;
};

// Returns the result of Add, Sub, Min or Max. The values are the bits of a `Real`.
template <class Real> __device__ u64 apply_float_operation(u64 opcode, u64 old_value, u64 operand) {
  union { u64 bits; Real real; } left = {old_value}, right = {operand};
  if (opcode == Add) {
    left.real += right.real;
  } else if (opcode == Sub) {
    left.real -= right.real;
  } else {
    const bool is_old_value_nan = left.real != left.real;
    if (is_old_value_nan || (opcode == Min ? right.real < left.real : right.real > left.real)) return operand;
  }
  return left.bits;
}

// Returns the value that replaces `old_value`. Bits beyond the element's size are unspecified.
__device__ u64 apply_operation(const WordKernelArguments& arguments, u64 old_value, u64 operand) {
  const u64 opcode = arguments.opcode;
  if (arguments.number_class == Float && (opcode == Add || opcode == Sub || opcode == Min || opcode == Max)) {
    return arguments.element_size == 4 ? apply_float_operation<float>(opcode, old_value, operand)
                                       : apply_float_operation<double>(opcode, old_value, operand);
  }
  // With the sign bit flipped, an unsigned comparison orders signed numbers.
  const u64 sign_bit = (u64)(arguments.number_class == Signed) << (8 * arguments.element_size - 1);
  const bool is_operand_less = (operand ^ sign_bit) < (old_value ^ sign_bit);
  switch (opcode) {
    case Add: return old_value + operand;
    case Sub: return old_value - operand;
    case And: return old_value & operand;
    case Or: return old_value | operand;
    case Xor: return old_value ^ operand;
    case Min: return is_operand_less ? operand : old_value;
    case Max: return is_operand_less ? old_value : operand;
    case CompareExchange: return old_value == arguments.expected ? operand : old_value;
    case Swap: default: return operand;
  }
}

// Atomically updates the element at `address`, and returns its old value.
__device__ u64 fetch_and_update(const WordKernelArguments& arguments, u64 address, u64 operand) {
  union { u64 bits; float as_float; double as_double; } value = {operand};
  if (arguments.opcode == Add && arguments.number_class != Float) {
    if (arguments.element_size == 8) return atomicAdd((u64*)address, operand);
    if (arguments.element_size == 4) return atomicAdd((unsigned*)address, (unsigned)operand);
  } else if (arguments.opcode == Add) {
    if (arguments.element_size == 8) {
      value.as_double = atomicAdd((double*)address, value.as_double);
      return value.bits;
    }
    // The hardware's atomic add on a float flushes subnormals to zero, which can change the sum only if the operand's
    // magnitude is below this.
    constexpr float MIN_NATIVE_FLOAT_OPERAND = 1e-30f;
    if (value.as_float > MIN_NATIVE_FLOAT_OPERAND || value.as_float < -MIN_NATIVE_FLOAT_OPERAND) {
      value.as_float = atomicAdd((float*)address, value.as_float);
      return value.bits;
    }
  }

  // Every other operation and size is a compare-and-swap loop on the aligned word that contains the element.
  const u64 shift = 8 * (address & 7);
  const u64 mask = ~0ull >> (64 - 8 * arguments.element_size) << shift;
  u64 expected_word = 0;
  for (;;) {
    const u64 expected_value = (expected_word & mask) >> shift;
    const u64 new_bits = apply_operation(arguments, expected_value, operand) << shift & mask;
    const u64 actual_word = atomicCAS((u64*)(address & ~7ull), expected_word, (expected_word & ~mask) | new_bits);
    const u64 actual_value = (actual_word & mask) >> shift;
    if (actual_word == expected_word) return actual_value;
    // An operation that would not change the value, such as Min with a larger operand, need not retry.
    const u64 retry_bits = apply_operation(arguments, actual_value, operand) << shift & mask;
    if (retry_bits == (actual_word & mask)) return actual_value;
    expected_word = actual_word;
  }
}

template <class Unit> __device__ void copy_element(char* destination, u64 address, u64 element_size) {
  for (u64 i = 0; i < element_size / sizeof(Unit); i++) ((Unit*)destination)[i] = ((const Unit*)address)[i];
}

extern "C" __global__ void farside_words(const WordKernelArguments arguments) {
  const u64 index = (u64)blockIdx.x * blockDim.x + threadIdx.x;
  if (index >= arguments.count) return;
  const u64 address_index = arguments.elements_per_address ? index / arguments.elements_per_address : index;
  const u64 address = (arguments.addresses ? arguments.addresses[address_index] : 0) + arguments.offset +
                      (index - address_index * arguments.elements_per_address) * arguments.stride;
  if (arguments.opcode == Get) {
    const u64 element_size = arguments.element_size;
    char* destination = (char*)arguments.values + index * element_size;
    if ((address | element_size) % 8 == 0) copy_element<u64>(destination, address, element_size);
    else if ((address | element_size) % 4 == 0) copy_element<unsigned>(destination, address, element_size);
    else if ((address | element_size) % 2 == 0) copy_element<short>(destination, address, element_size);
    else copy_element<char>(destination, address, element_size);
  } else if (arguments.values) {
    arguments.values[index] = fetch_and_update(arguments, address, arguments.values[index]);
  } else {
    fetch_and_update(arguments, address, arguments.operand);
  }
}
