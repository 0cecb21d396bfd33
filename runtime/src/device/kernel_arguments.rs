//! The two kernels that every accelerator provides, and the layouts of their parameters.

use crate::memory::raw_access::AtomicOp;
use crate::types::transfer_shape::TransferShape;

/// The opcodes of atomic operations are the discriminants of `AtomicOp`, and these two follow them.
pub const OPCODE_GET: u64 = AtomicOp::ALL.len() as u64;
pub const OPCODE_PUT: u64 = OPCODE_GET + 1;

#[derive(Clone, Copy)]
pub enum BuiltinKernel {
    /// Copies a strided shape, with any number of threads. Its parameter is `CopyKernelArguments`.
    Copy,
    /// Reads or atomically updates a list of elements, with one thread for each. Its parameter is
    /// `WordKernelArguments`.
    Word,
}

impl BuiltinKernel {
    pub const ALL: [Self; 2] = [Self::Copy, Self::Word];
}

#[repr(C)]
pub struct CopyKernelArguments {
    pub destination: *mut u8,
    pub source: *const u8,
    /// A power of two up to 16 that divides both addresses, the run length and every stride.
    pub alignment: usize,
    pub shape: TransferShape,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct WordKernelArguments {
    /// The address of an array of target addresses. 0 stands for an array whose entries are 0.
    pub addresses: u64,
    /// The offset in bytes that is added to each target address.
    pub offset: u64,
    /// The address of the values. `OPCODE_GET` stores them densely. An atomic operation reads one `u64` operand for
    /// each element, and replaces it with the old value. If this is 0, it uses `operand` and returns nothing.
    pub values: u64,
    /// The number of elements.
    pub count: usize,
    /// `OPCODE_GET`, or the discriminant of an `AtomicOp`.
    pub opcode: u64,
    pub element_size: usize,
    /// The discriminant of the elements' `NumberClass`.
    pub class: u64,
    pub operand: u64,
    /// The value that `AtomicOp::CompareExchange` compares with.
    pub expected: u64,
    /// For `OPCODE_GET`: if this is not 0, each address is the first of this many elements, `stride` bytes apart.
    pub elements_per_address: usize,
    pub stride: isize,
}
