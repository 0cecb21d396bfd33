//! Tests of saving and loading arrays and grids, as `.npy` files and as checkpoints.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use farside::ndarray::{Array, Array1, Array3, Array4, ShapeBuilder};
use farside::store::{Checkpoints, Stored, shape};
use farside::{Grid, Layout, Rank, Result, Shared, SharedArray, shared};
use ndarray_npy::{read_npy, write_npy};
use serde::{Deserialize, Serialize};

use crate::grids::GridCase;
use crate::sweeps::get_all_cells;

/// Creates a directory that all ranks share. It is removed when rank 0 drops its guard. Collective.
pub fn create_temp_directory(rank: &Rank) -> (PathBuf, Option<tempfile::TempDir>) {
    let guard = (rank.id() == 0).then(|| tempfile::tempdir().unwrap());
    let path: &[u8] = match &guard {
        Some(guard) => guard.path().as_os_str().as_encoded_bytes(),
        None => &[],
    };
    (OsString::from_vec(rank.all_gather(path).concat()).into(), guard)
}

fn run_on_rank_0(rank: &Rank, work: impl FnOnce()) {
    rank.barrier();
    if rank.id() == 0 {
        work();
    }
    rank.barrier();
}

#[track_caller]
pub fn assert_error_contains<T>(result: Result<T>, expected: &str) {
    let error = result.err().expect("expected an error").to_string();
    assert!(error.contains(expected), "expected {expected:?} in {error:?}");
}

#[derive(Clone, Copy, Debug, PartialEq, Shared)]
#[repr(C)]
struct Particle {
    position: [f32; 2],
    tag: u64,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct SimulationState {
    time: f64,
    note: String,
}

on_each_device! {
    #[ranks = 3]
    fn arrays_round_trip_in_any_layout(rank, device) {
        let (directory, _guard) = create_temp_directory(rank);
        let mut random = fastrand::Rng::with_seed(8);
        let path = directory.join("an array's file.npy");
        for length in [0, 1, 2, 1000, 300_007] {
            let mut choose_layout = || {
                let layouts = [Layout::Block, Layout::Cyclic(1), Layout::Cyclic(random.usize(2..99))];
                layouts[random.usize(..3)]
            };
            let mut saved = SharedArray::<i64>::new(rank, length, choose_layout(), device)?;
            let loaded = SharedArray::<i64>::new(rank, length, choose_layout(), device)?;
            let expected = Array1::from_iter((0..length as i64).map(|index| 5 - index * index));
            saved.fill(rank, |index| expected[index]);
            saved.save(rank, &path)?;
            assert!(read_npy::<_, Array1<i64>>(&path).unwrap() == expected && shape(rank, &path)? == [length]);
            loaded.load(rank, &path)?;
            assert!(loaded.range(..).get() == expected.to_vec());
        }
        run_on_rank_0(rank, || assert_eq!(std::fs::read_dir(&directory).unwrap().count(), 1));
    }

    #[ranks = 6]
    fn grids_load_from_c_and_fortran_order(rank, device) {
        let (directory, _guard) = create_temp_directory(rank);
        let mut random = fastrand::Rng::with_seed(9);
        let path = directory.join("grid.npy");
        for case_index in 0..crate::scale_for_emulation(8) {
            let case = GridCase::<3>::generate(&mut random, rank.count(), 70, [0; 3]);
            let grid = case.create_builder::<[f64; 2]>(device).build(rank)?;
            let [planes, rows, columns] = case.size;
            let get_value = |(i, j, k, item)| (2 * case.get_index([i, j, k]) + item) as i32 - 9;
            let array = Array::from_shape_fn((planes, rows, columns, 2).set_f(case_index % 2 == 0), get_value);
            run_on_rank_0(rank, || write_npy(&path, &array).unwrap());
            grid.load(rank, &path)?;
            grid.save(rank, &path)?;
            if rank.id() == case_index % rank.count() {
                let expected = array.iter().map(|&value| f64::from(value));
                assert!(get_all_cells(&grid).as_flattened().iter().copied().eq(expected), "{case:?}");
                assert!(read_npy::<_, Array4<f64>>(&path).unwrap() == array.mapv(f64::from));
            }
        }
        rank.barrier();
    }

    #[ranks = 4]
    fn checkpoint_loads_on_a_different_rank_count(rank, device) {
        let (directory, _guard) = create_temp_directory(rank);
        let directory = directory.join("new/directory");
        let state = SimulationState { time: 0.1 + 0.2, note: "\"é\"\n".into() };
        let create_particle = |index: usize| Particle { position: [index as f32, -0.5], tag: !index as u64 };
        let mut particles = SharedArray::new(rank, 70_001, Layout::Cyclic(3), device)?;
        let mut plate = Grid::builder([30, 7]).device(device).build(rank)?;
        particles.fill(rank, create_particle);
        plate.fill(rank, |[row, column]| (7 * row + column) as u8);
        let checkpoints = Checkpoints::open(rank, &directory, "a test")?;
        assert!(checkpoints.latest::<SimulationState>(rank)?.is_none());
        for step in [5, 9] {
            checkpoints.save(rank, step, &state, &[("particles", &particles), ("plate", &plate)])?;
        }

        let team = rank.team(usize::from(rank.id() == 0))?;
        let particles = shared!(&team, [Particle; 70_001])?;
        let plate = Grid::<u8, 2>::new(&team, [30, 7])?;
        let saved = Checkpoints::open(&team, &directory, "a test")?.latest::<SimulationState>(&team)?.unwrap();
        saved.load(&team, &[("plate", &plate), ("particles", &particles)])?;
        assert_eq!((saved.step, saved.state), (9, state));
        assert!(particles.iter().eq((0..70_001).map(create_particle)) && get_all_cells(&plate).into_iter().eq(0..210));
        rank.barrier();
    }
}

#[farside::test(ranks = 2)]
fn incompatible_file_leaves_the_array_unchanged(rank: &Rank) -> Result<()> {
    let (directory, _guard) = create_temp_directory(rank);
    let path = directory.join("numbers.npy");
    let length = 200_000;
    let bytes = shared!(rank, [u8; length])?;
    let floats = shared!(rank, [f32; length])?;
    let create_array_ending_in =
        |last: i64| Array1::from_shape_fn(length, |index| if index + 1 == length { last } else { 255 });
    for last in [256, -1] {
        run_on_rank_0(rank, || write_npy(&path, &create_array_ending_in(last)).unwrap());
        assert_error_contains(
            bytes.load(rank, &path),
            &format!("numbers.npy: it has the value {last}, which does not fit in '|u1'"),
        );
    }
    run_on_rank_0(rank, || {
        write_npy(&path, &create_array_ending_in(1 << 62).mapv(|value| (value as f64).powi(3))).unwrap()
    });
    assert_error_contains(floats.load(rank, &path), "does not fit in '<f4'");
    assert_error_contains(
        bytes.load(rank, &path),
        "it holds (200000,) of '<f8', which cannot be converted to (200000,) of '|u1'",
    );
    assert_error_contains(
        shared!(rank, [Particle; length])?.load(rank, &path),
        "[('position', '<f4', (2,)), ('tag', '<u8')]",
    );
    run_on_rank_0(rank, || write_npy(&path, &Array3::<u8>::ones((2, 100, 1000))).unwrap());
    assert_error_contains(bytes.load(rank, &path), "it holds (2, 100, 1000)");
    let deeply_nested_header = [&b"\x93NUMPY\x01\x00\xff\xff"[..], &[b'['; 0xfffe], b"\n"].concat();
    run_on_rank_0(rank, || std::fs::write(&path, deeply_nested_header).unwrap());
    assert_error_contains(bytes.load(rank, &path), "nested too deeply");
    let nested_header_with_escapes =
        [&b"\x93NUMPY\x01\x00\x59\x02"[..], &br"['\']',".repeat(100)[..600], b"\n"].concat();
    run_on_rank_0(rank, || std::fs::write(&path, nested_header_with_escapes).unwrap());
    assert_error_contains(bytes.load(rank, &path), "nested too deeply");
    assert_error_contains(bytes.load(rank, &directory), "it is not a regular file");
    assert_eq!((bytes.max(rank), floats.max(rank)), (Some(0), Some(0.0)));

    run_on_rank_0(rank, || write_npy(&path, &create_array_ending_in(0)).unwrap());
    bytes.load(rank, &path)?;
    assert_eq!((bytes.at(0).get(), bytes.min(rank)), (255, Some(0)));
    run_on_rank_0(rank, || write_npy(&path, &create_array_ending_in((1 << 60) + (1 << 36) + 1)).unwrap());
    floats.load(rank, &path)?;
    assert_eq!(floats.at(length - 1).get() as i64, (1 << 60) + (1 << 37));
    Ok(())
}

#[farside::test(ranks = 2)]
fn incompatible_checkpoint_leaves_the_arrays_unchanged(rank: &Rank) -> Result<()> {
    let (directory, _guard) = create_temp_directory(rank);
    let checkpoints = Checkpoints::open(rank, &directory, "one")?;
    let file = directory.join("checkpoint.farside");
    let mut a = shared!(rank, [u16; 5])?;
    let mut b = shared!(rank, [u16; 3])?;
    let signed_array = shared!(rank, [i16; 3])?;
    for array in [&mut a, &mut b] {
        array.fill(rank, |_| 7);
    }
    checkpoints.save(rank, 1, &2.5, &[("a", &a), ("b", &b)])?;
    for array in [&mut a, &mut b] {
        array.fill(rank, |_| 0);
    }
    let original_bytes = std::fs::read(&file)?;

    let load_checkpoint = |arrays: &[(&str, &dyn Stored)]| {
        Checkpoints::open(rank, &directory, "one")?
            .latest::<f64>(rank)?
            .expect("the checkpoint exists")
            .load(rank, arrays)
    };
    assert_error_contains(
        Checkpoints::open(rank, &directory, "two"),
        r#"it was saved for another problem: "one", expected "two""#,
    );
    assert_error_contains(checkpoints.latest::<SimulationState>(rank), "its state cannot be decoded as ");
    assert_error_contains(load_checkpoint(&[("a", &a)]), r#"it has the arrays ["a", "b"], expected ["a"]"#);
    assert_error_contains(
        load_checkpoint(&[("a", &a), ("b", &signed_array)]),
        r#"its array "b" is (3,) of '<u2', expected (3,) of '<i2'"#,
    );
    assert_error_contains(checkpoints.save(rank, 2, &0.0, &[("a", &a), ("a", &b)]), r#"two arrays are named "a""#);
    assert_error_contains(checkpoints.save(rank, 2, &rank.id(), &[]), "the ranks' states differ");
    assert_error_contains(checkpoints.save(rank, 2, &"x".repeat(16 << 20), &[]), "the limit is 16 MiB");
    assert!(std::fs::read(&file)? == original_bytes);

    let flip_bit_at = |offset: usize| {
        [&original_bytes[..offset], &[original_bytes[offset] ^ 0x10], &original_bytes[offset + 1..]].concat()
    };
    let offset_step = if crate::is_emulated() { 5 } else { 1 };
    let mut corrupt_files = Vec::new();
    for offset in (0..original_bytes.len()).step_by(offset_step) {
        corrupt_files.push(flip_bit_at(offset));
        corrupt_files.push(original_bytes[..offset].to_vec());
    }
    corrupt_files.push([&original_bytes[..], &[0]].concat());
    for bytes in corrupt_files {
        run_on_rank_0(rank, || std::fs::write(&file, bytes).unwrap());
        assert_error_contains(load_checkpoint(&[("a", &a), ("b", &b)]), "checkpoint.farside: it is damaged");
    }
    run_on_rank_0(rank, || std::fs::write(&file, "farside checkpoint, format 3\n").unwrap());
    assert_error_contains(load_checkpoint(&[]), "it has format 3, and this farside reads up to 2");
    assert_eq!(a.sum(rank) + b.sum(rank), 0);
    Ok(())
}

#[farside::test(ranks = 2)]
fn checkpoint_of_another_problem_is_not_overwritten(rank: &Rank) -> Result<()> {
    let (directory, _guard) = create_temp_directory(rank);
    let first = Checkpoints::open(rank, &directory, "one")?;
    let second = Checkpoints::open(rank, &directory, "two")?;
    first.save(rank, 1, &(), &[])?;
    assert_error_contains(second.save(rank, 2, &(), &[]), "it was saved for another problem");
    assert_eq!(first.latest::<()>(rank)?.unwrap().step, 1);
    let single_rank_team = rank.team(rank.id())?;
    assert!(
        crate::catch_panic_message(|| first.save(&single_rank_team, 3, &(), &[]))
            .contains("belongs to another rank or team")
    );
    rank.barrier();
    Ok(())
}

#[farside::test(ranks = 2)]
fn symlinks_are_followed_and_never_replaced(rank: &Rank) -> Result<()> {
    let (directory, _guard) = create_temp_directory(rank);
    let array = shared!(rank, [u8; 3])?;
    let links = [("new", "there.npy"), ("loop", "loop"), ("checkpoint.farside", "unmounted/file")];
    run_on_rank_0(rank, || {
        for (name, target) in links {
            std::os::unix::fs::symlink(target, directory.join(name)).unwrap();
        }
    });
    array.save(rank, directory.join("new"))?;
    assert_eq!(shape(rank, directory.join("there.npy"))?, [3]);
    assert_error_contains(array.save(rank, directory.join("loop")), "symbolic links");
    assert_error_contains(Checkpoints::open(rank, &directory, ""), "No such file");
    assert!(links.iter().all(|(name, _)| directory.join(name).is_symlink()));
    rank.barrier();
    Ok(())
}

#[farside::test(ranks = 2)]
fn legacy_and_unusual_numpy_headers_are_accepted(rank: &Rank) -> Result<()> {
    #[derive(Clone, Copy, Shared)]
    #[repr(C)]
    struct Sample {
        durée: u8,
    }

    let (directory, _guard) = create_temp_directory(rank);
    let path = directory.join("old.npy");
    let write_file = |version: u8, header: &[u8]| {
        let length = &(header.len() as u32).to_le_bytes()[..if version == 1 { 2 } else { 4 }];
        let bytes = [b"\x93NUMPY", &[version, 0][..], length, header, &Vec::from_iter(0..12)].concat();
        run_on_rank_0(rank, || std::fs::write(&path, bytes).unwrap());
    };
    for (version, header) in [
        (1, &b"{'descr': '|u1', 'fortran_order': False, 'shape': (3L, 4L), }   \n"[..]),
        (2, b"{u'descr': u'|u1', u'fortran_order': False, u'shape': (3L, 4L)}\r\n"),
        (1, b"{\"shape\": (3, 4), \"descr\": \"|u1\", \"fortran_order\": False}"),
    ] {
        write_file(version, header);
        let grid = Grid::<u8, 2>::new(rank, [3, 4])?;
        grid.load(rank, &path)?;
        assert!(get_all_cells(&grid).into_iter().eq(0..12));
    }
    for (version, name) in [(1, &b"dur\xe9e"[..]), (2, b"dur\xe9e"), (3, "durée".as_bytes())] {
        write_file(
            version,
            &[b"{'descr': [('", name, b"', '|u1')], 'fortran_order': False, 'shape': (12L,), }\n"].concat(),
        );
        let samples = shared!(rank, [Sample; 12])?;
        samples.load(rank, &path)?;
        assert!(samples.iter().map(|sample| sample.durée).eq(0..12));
        samples.save(rank, &path)?;
        samples.load(rank, &path)?;
    }
    rank.barrier();
    Ok(())
}

#[farside::test(ranks = 2)]
fn stale_handle_does_not_overwrite_a_later_step(rank: &Rank) -> Result<()> {
    let (directory, _guard) = create_temp_directory(rank);
    let current_handle = Checkpoints::open(rank, &directory, "")?;
    let stale_handle = Checkpoints::open(rank, &directory, "")?;
    current_handle.save(rank, 25_000, &(), &[])?;
    assert_error_contains(
        stale_handle.save(rank, 20_000, &(), &[]),
        "has saved step 25000 there, which is past step 20000",
    );
    assert_eq!(stale_handle.latest::<()>(rank)?.unwrap().step, 25_000);
    // A handle that has read the later step may deliberately save an earlier one.
    stale_handle.save(rank, 0, &(), &[])
}
