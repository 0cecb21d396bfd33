//! Tests of allocation errors and of memory reuse.

use farside::{Device, ErrorKind, Grid, Layout, Segment, SharedArray};

on_each_device! {
    #[ranks = 3]
    fn out_of_memory_is_the_same_recoverable_error_on_all_ranks(rank, device) {
        let errors = [
            SharedArray::<u64>::new(rank, 1 << 47, Layout::Block, device).unwrap_err(),
            SharedArray::<[u64; 9]>::new(rank, usize::MAX, Layout::Cyclic(3), device).unwrap_err(),
            Segment::<u8>::new(rank, if rank.id() == 2 { 1 << 50 } else { 0 }, device).unwrap_err(),
            Grid::<f64, 2>::builder([1 << 22, 1 << 22]).device(device).build(rank).unwrap_err(),
            Grid::<f64, 3>::builder([usize::MAX; 3]).device(device).build(rank).unwrap_err(),
        ];
        assert!(errors[0].to_string().contains("1125899906842624 bytes (1024.0 TiB)"), "{}", errors[0]);
        for error in errors {
            assert_eq!(error.kind(), ErrorKind::OutOfMemory, "{error}");
            let mut root_message = error.to_string().into_bytes();
            rank.broadcast(0, &mut root_message);
            assert_eq!(root_message, error.to_string().as_bytes());
        }
        assert_eq!(SharedArray::<u8>::new(rank, 2, Layout::Block, device)?.range(..).get(), [0, 0]);
    }

    #[ranks = 3]
    fn reused_memory_is_zeroed_and_live_memory_is_preserved(rank, device) {
        // The ranks allocate the same arrays, and each drops them in a different order.
        let mut common_random = fastrand::Rng::with_seed(5);
        let mut local_random = fastrand::Rng::with_seed(rank.id() as u64);
        let mut live_arrays: Vec<(SharedArray<u8>, u8)> = Vec::new();
        let iteration_count = if device == Device::Host { 200 } else { 30 };
        for fill_byte in 1..=iteration_count {
            let size_exponent = common_random.u32(..23);
            let mut array =
                SharedArray::<u8>::new(rank, common_random.usize(..=1 << size_exponent), Layout::Block, device)?;
            array.local(rank, |bytes| {
                assert!(bytes.iter().all(|&byte| byte == 0));
                bytes.fill(fill_byte);
            });
            live_arrays.push((array, fill_byte));
            if live_arrays.len() > 5 {
                let (array, fill_byte) = live_arrays.swap_remove(local_random.usize(..live_arrays.len()));
                assert!(array.range(..).get().iter().all(|&byte| byte == fill_byte));
            }
        }
    }
}
