//! The `.npy` input and the `.npy` and PNG outputs of the `heat` app.

use std::path::Path;
use std::process::Command;

use farside::ndarray::{ArrayD, Dimension, IxDyn};

use crate::heat::get_checksum;
use crate::{Mode, assert_failure, create_job};

fn create_heat_job(directory: &Path, arguments: &str) -> Command {
    let mut command = create_job(Mode::Mixed, 3, &format!("heat {arguments}"));
    command.current_dir(directory);
    command
}

/// Encodes a version 1 `.npy` file directly, to allow any dtype and memory order.
fn encode_npy(
    descriptor: &str,
    is_fortran_order: bool,
    shape: &[usize],
    data: impl IntoIterator<Item = u8>,
) -> Vec<u8> {
    let shape: String = shape.iter().map(|length| format!("{length}, ")).collect();
    let header = format!(
        "{{'descr': '{descriptor}', 'fortran_order': {}, 'shape': ({shape}), }}",
        if is_fortran_order { "True" } else { "False" }
    );
    b"\x93NUMPY\x01\x00\xf6\x00".iter().copied().chain(format!("{header:245}\n").into_bytes()).chain(data).collect()
}

fn create_field(shape: &[usize]) -> ArrayD<f64> {
    ArrayD::from_shape_fn(IxDyn(shape), |coordinates| {
        (coordinates.slice().iter().fold(0, |hash, index| 31 * hash + index) % 113) as f64
    })
}

#[test]
fn every_dtype_layout_and_byte_order_loads_as_float64() {
    type Encode = fn(f64) -> Vec<u8>;
    let encodings: [(&str, Encode); 8] = [
        ("<f8", |x| x.to_le_bytes().into()),
        (">f8", |x| x.to_be_bytes().into()),
        ("<f4", |x| (x as f32).to_le_bytes().into()),
        (">f4", |x| (x as f32).to_be_bytes().into()),
        ("<i8", |x| (x as i64).to_le_bytes().into()),
        (">i2", |x| (x as i16).to_be_bytes().into()),
        ("<u4", |x| (x as u32).to_le_bytes().into()),
        ("|u1", |x| vec![x as u8]),
    ];
    let directory = tempfile::tempdir().unwrap();
    for shape in [&[700, 431][..], &[5, 6, 7], &[2, 140_000]] {
        let field = create_field(shape);
        for ((descriptor, encode), is_fortran_order) in
            encodings.into_iter().flat_map(|encoding| [(encoding, false), (encoding, true)])
        {
            let cells = if is_fortran_order { field.t() } else { field.view() };
            std::fs::write(
                directory.path().join("in.npy"),
                encode_npy(descriptor, is_fortran_order, shape, cells.iter().flat_map(|&x| encode(x))),
            )
            .unwrap();
            get_checksum(&mut create_heat_job(directory.path(), "--init in.npy --steps 0 --output out.npy"));
            let saved: ArrayD<f64> = ndarray_npy::read_npy(directory.path().join("out.npy")).unwrap();
            assert!(saved == field, "{descriptor}, Fortran order {is_fortran_order}, shape {shape:?}");
        }
    }
}

#[test]
fn one_file_can_be_both_input_and_output() {
    let directory = tempfile::tempdir().unwrap();
    get_checksum(&mut create_heat_job(directory.path(), "--size 257x131 --steps 20 --output field.npy"));
    assert_eq!(
        get_checksum(&mut create_heat_job(directory.path(), "--init field.npy --steps 10 --output field.npy")).len(),
        16
    );
    assert_eq!(
        get_checksum(&mut create_heat_job(directory.path(), "--init field.npy --size 257x131 --steps 7")),
        "611b0757c2e1e78c"
    );
    assert_eq!(std::fs::read_dir(directory.path()).unwrap().count(), 1);
}

#[test]
fn an_invalid_file_is_reported_before_the_first_step_without_data_loss() {
    let directory = tempfile::tempdir().unwrap();
    let files = [
        ("short.npy", encode_npy("<f8", false, &[4, 4], [0; 127]), "needs 128 bytes of data, but there are 127"),
        ("huge.npy", encode_npy("<f8", false, &[1 << 40, 1 << 40], [0; 8]), "huge.npy: it is truncated"),
        (
            "header.npy",
            encode_npy("<f8", false, &[4, 4], [])[..40].into(),
            "header.npy: it is truncated or not a .npy file",
        ),
        ("empty.npy", vec![], "empty.npy: it is truncated or not a .npy file"),
        ("text.npy", b"1.0 2.0\n3.0 4.0\n".into(), "numpy.save"),
        ("line.npy", encode_npy("<f8", false, &[2], [0; 16]), "line.npy has the shape [2]"),
        ("none.npy", encode_npy("<f8", false, &[0, 3], []), "none.npy has the shape [0, 3]"),
        ("complex.npy", encode_npy("<c16", false, &[1, 1], [0; 16]), "its elements are '<c16'"),
    ];
    let create_endless_job =
        |arguments: &str| create_heat_job(directory.path(), &format!("--steps 1000000000000 {arguments}"));
    std::fs::write(directory.path().join("kept.npy"), encode_npy("|u1", false, &[3, 3], [1; 9])).unwrap();
    for (name, bytes, expected) in &files {
        std::fs::write(directory.path().join(name), bytes).unwrap();
        assert_failure(&mut create_endless_job(&format!("--init {name} --output kept.npy")), expected);
    }
    assert_failure(&mut create_endless_job("--init missing.npy"), "cannot read missing.npy: No such file");
    assert_failure(&mut create_endless_job("--init kept.npy --size 3x4"), "but --size is [3, 4]");
    assert_failure(&mut create_endless_job("--size 9x9 --output nowhere/out.npy"), "cannot write nowhere/out.npy");
    assert_failure(&mut create_endless_job("--size 9x9 --output /dev/fd/-1"), "cannot write /dev/fd/-1");
    assert_failure(&mut create_endless_job("--size 9x9 --output kept.npy --png ."), "cannot write .");
    assert_failure(
        &mut create_endless_job("--size 9x9 --output new.npy --png ./new.npy"),
        "--output and --png are both",
    );
    assert_eq!(std::fs::read(directory.path().join("kept.npy")).unwrap(), encode_npy("|u1", false, &[3, 3], [1; 9]));
    assert_eq!(std::fs::read_dir(directory.path()).unwrap().count(), files.len() + 1);
}

#[test]
fn the_png_shows_the_middle_plane_scaled_from_min_to_max() {
    let directory = tempfile::tempdir().unwrap();
    let cells = [[9; 6], [0, 51, 102, 153, 204, 255], [7; 6]];
    std::fs::write(directory.path().join("in.npy"), encode_npy("|u1", false, &[3, 2, 3], cells.concat())).unwrap();
    get_checksum(&mut create_heat_job(directory.path(), "--init in.npy --steps 0 --png field.png"));
    let file = std::io::BufReader::new(std::fs::File::open(directory.path().join("field.png")).unwrap());
    let mut pixels = [0; 6];
    let frame = png::Decoder::new(file).read_info().unwrap().next_frame(&mut pixels).unwrap();
    assert_eq!((frame.height, frame.width, pixels), (2, 3, cells[1]));
}

#[test]
fn a_wide_png_samples_its_columns_evenly() {
    let directory = tempfile::tempdir().unwrap();
    let cells = (0..50 * 4096).map(|column| if column % 50 == 0 { (column / 50) as u8 } else { 7 });
    std::fs::write(directory.path().join("in.npy"), encode_npy("|u1", false, &[1, 50 * 4096], cells)).unwrap();
    get_checksum(&mut create_heat_job(directory.path(), "--init in.npy --steps 0 --png field.png"));
    let file = std::io::BufReader::new(std::fs::File::open(directory.path().join("field.png")).unwrap());
    let mut pixels = [0; 4096];
    png::Decoder::new(file).read_info().unwrap().next_frame(&mut pixels).unwrap();
    assert!(pixels.into_iter().eq((0..4096).map(|column| column as u8)));
}
