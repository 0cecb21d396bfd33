//! Every rank's kernel counts its own samples into one histogram that spans the ranks.

use farside::cuda::Program;
use farside::cuda::cudarc::driver::{CudaContext, LaunchConfig, PushKernelArg};
use farside::{Rank, shared};

const KERNEL_SOURCE: &str = r#"
extern "C" __global__ void count(const unsigned* samples, unsigned length, farside::Array<unsigned> bins) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < length) bins[samples[i]].add(1);
}"#;

#[farside::main]
fn main(rank: &Rank) -> farside::Result<()> {
    let bins = shared!(rank, [u32; 10], gpu)?;
    let context = CudaContext::new(rank.gpu()?)?;
    let count_kernel = Program::new().load(&context, KERNEL_SOURCE)?.load_function("count")?;
    let stream = context.new_stream()?;
    let length = 1000_u32;
    let samples = stream.clone_htod(&(0..length).map(|i| i * i % 10).collect::<Vec<_>>())?;

    rank.on_stream(&stream, |scope| {
        let config = LaunchConfig::for_num_elems(length);
        // SAFETY: the arguments have the kernel's types, and it reads `length` samples.
        unsafe {
            stream.launch_builder(&count_kernel).arg(&samples).arg(&length).arg(&scope.array(&bins)).launch(config)?
        };
        Ok(())
    })?;
    if rank.id() == 0 {
        println!("{:?}", bins.range(..).get());
    }
    Ok(())
}
