//! Interoperability with NumPy: it reads the files that farside saves, and farside loads the files that it writes.

use std::path::Path;
use std::process::Command;

use farside::store::Checkpoints;
use farside::{Grid, Shared, shared};

use crate::assert_success;

#[derive(Clone, Copy, Debug, PartialEq, Shared)]
#[repr(C)]
struct Body {
    mass: f64,
    spin: [[i16; 3]; 2],
    r#type: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq, Shared)]
#[repr(C)]
struct Kind(u8, [u8; 3]);

fn create_body(index: usize) -> Body {
    Body { mass: index as f64 / 2.0, spin: [[1, 2, 3], [4, 5, -(index as i16)]], r#type: Kind(1, [7, 8, 9]) }
}

fn run_python(directory: &Path, script: &str) {
    assert_success(
        Command::new("python3").args(["-c", &format!("import numpy as np\n{script}")]).current_dir(directory),
    );
}

#[test]
#[ignore = "needs NumPy"]
fn structs_round_trip_as_structured_arrays() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().to_owned();
    farside::run(3, move |rank| {
        let mut grid = Grid::new(rank, [4, 5])?;
        grid.fill(rank, |[row, column]| create_body(5 * row + column));
        grid.save(rank, path.join("from_farside.npy"))?;
        Checkpoints::open(rank, &path, "")?.save(rank, 0, &(), &[("a", &shared!(rank, [u8; 3])?), ("b", &grid)])?;
        if rank.id() == 0 {
            run_python(
                &path,
                r#"
a = np.load("from_farside.npy")
assert a.shape == (4, 5) and a["mass"][1, 2] == 3.5 and a["spin"][1, 2].tolist() == [[1, 2, 3], [4, 5, -7]]
assert a["type"]["_1"][0, 0].tolist() == [7, 8, 9]
with open("checkpoint.farside", "rb") as file:
    file.readline()
    file.seek(int.from_bytes(file.read(4), "little") + 4, 1)
    arrays = [(np.load(file), file.read(4))[0] for _ in range(2)]
assert arrays[0].tolist() == [0, 0, 0] and (arrays[1] == a).all()
kind = [("_1", "<i8", 3), ("_0", "?")]
b = np.zeros(a.shape, np.dtype([("type", kind), ("spin", ">i4", (2, 3)), ("mass", ">f4")], align=True), order="F")
b["mass"], b["spin"], b["type"]["_0"], b["type"]["_1"] = a["mass"], a["spin"], True, a["type"]["_1"]
np.save("from_numpy.npy", b)"#,
            );
        }
        let loaded = Grid::<Body, 2>::new(rank, [4, 5])?;
        loaded.load(rank, path.join("from_numpy.npy"))?;
        assert!(loaded.region([0..4, 0..5]).get().into_iter().eq((0..20).map(create_body)));
        Ok(())
    })
    .unwrap();
}
