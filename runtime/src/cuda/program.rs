//! Generates farside's CUDA header, and compiles a user's kernels after it.

use std::sync::Arc;

use cudarc::driver::{CudaContext, CudaModule};
use cudarc::nvrtc::Ptx;

use super::arguments::{ArrayDescriptor, TileDescriptor};
use super::declarations::CudaDeclarations;
use super::ring::{ELEMENT_SIZE_MISMATCH, HEADER_CONSTANTS};
use crate::array::Shared;
use crate::device::{GpuDevice, OPCODE_DEFINITIONS};
use crate::error::Result;

/// The CUDA types of `Signal`, of 128-bit integers and of arrays, which generated declarations refer to.
const BUILTIN_TYPES_SOURCE: &str = "\
struct Signal { unsigned long long signal_count; };
struct alignas(16) Bits128 { unsigned long long low, high; };
template <class T, unsigned long long N> struct Items {
  typedef T Item;
  static constexpr unsigned long long LENGTH = N;
  T items[N];
  __device__ T& operator[](unsigned long long index) { return items[index]; }
  __device__ const T& operator[](unsigned long long index) const { return items[index]; }
};
";

/// A line of a user's source that makes warps send every lane's index.
const NO_WARP_DETECTION_DIRECTIVE: &str = "#define FARSIDE_NO_WARP_DETECTION";

/// Compiles CUDA source that uses farside's header. `docs/gpu.md` lists the header's API.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Program {
    declarations: CudaDeclarations,
}

impl Program {
    /// Creates a program whose header declares no user types. Local.
    pub fn new() -> Self {
        Self::default()
    }

    /// Declares a CUDA struct with the name and layout of `T`, and the structs of its fields. Local.
    pub fn declare<T: Shared>(mut self) -> Self {
        self.declarations.declare_type(&T::__get_type_descriptor());
        self
    }

    /// Returns the header, including the declared structs. Save it to a file to use it with nvcc. Local.
    pub fn header(&self) -> String {
        let ring_constants: Vec<_> = HEADER_CONSTANTS.iter().map(|(name, value)| format!("{name} = {value}")).collect();
        let argument_structs = Self::new().declare::<ArrayDescriptor>().declare::<TileDescriptor>().declarations;
        [
            "#ifndef FARSIDE_CUH\n#define FARSIDE_CUH\nnamespace farside {\n",
            BUILTIN_TYPES_SOURCE,
            "namespace detail {\n",
            &OPCODE_DEFINITIONS,
            &format!("enum {{ {} }};\n", ring_constants.join(", ")),
            &format!("enum : unsigned long long {{ ELEMENT_SIZE_MISMATCH = {ELEMENT_SIZE_MISMATCH}ull }};\n"),
            &argument_structs.source,
            "}\n}\n",
            include_str!("farside.cuh"),
            &self.declarations.source,
            "#endif\n",
        ]
        .concat()
    }

    /// Compiles the header followed by `source`, and loads the module. Multiplications and additions are not fused.
    /// Local.
    ///
    /// Call it before [`on_stream`](crate::Rank::on_stream), because loading can deadlock behind a stream's wait.
    ///
    /// # Errors
    ///
    /// If NVRTC is missing, or if `source` does not compile. The error then contains the compiler's message.
    pub fn load(&self, context: &Arc<CudaContext>, source: &str) -> Result<Arc<CudaModule>> {
        let device = GpuDevice::from_cuda_context(context)?;
        // The header tests this macro, so its definition is repeated before the header.
        let directive = source.lines().find(|line| line.trim() == NO_WARP_DETECTION_DIRECTIVE).unwrap_or_default();
        let full_source = format!("{directive}\n{}#line 1 \"kernel\"\n{source}", self.header());
        let cubin = device.compile_module(&full_source, c"kernel")?;
        Ok(context.load_module(Ptx::from_binary(cubin))?)
    }
}
