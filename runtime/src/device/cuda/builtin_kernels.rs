//! The CUDA source of the built-in kernels.

use std::sync::LazyLock;

use crate::device::accelerator::KernelSource;
use crate::device::kernel_arguments::{BuiltinKernel, OPCODE_GET, OPCODE_PUT};
use crate::memory::raw_access::AtomicOp;
use crate::types::plain::NumberClass;

/// CUDA enums of the opcodes and of `NumberClass`, with the names and values that they have in Rust.
pub static OPCODE_DEFINITIONS: LazyLock<String> = LazyLock::new(|| {
    let atomic_opcodes = AtomicOp::ALL.map(|op| format!("{op:?} = {}", op as u8)).join(", ");
    let number_classes = NumberClass::ALL.map(|class| format!("{class:?} = {}", class as u8)).join(", ");
    format!("enum {{ {atomic_opcodes}, Get = {OPCODE_GET}, Put = {OPCODE_PUT} }};\nenum {{ {number_classes} }};\n")
});

pub(super) fn get_source(kernel: BuiltinKernel) -> KernelSource {
    match kernel {
        BuiltinKernel::Copy => KernelSource { text: include_str!("copy.cu").to_owned(), entry_point: c"farside_copy" },
        BuiltinKernel::Word => {
            KernelSource { text: OPCODE_DEFINITIONS.clone() + include_str!("words.cu"), entry_point: c"farside_words" }
        }
    }
}
