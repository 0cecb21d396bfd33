use farside::{Client, Grid, Radius, Rank, SharedArray, Sweep};

fn main() {}

fn views_must_be_dropped_before_a_phase(rank: &Rank, mut array: SharedArray<u8>) {
    let element = array.at(0);
    let slice = array.range(..);
    array.local(rank, |_| ());
    slice.put(&[element.get()]);
}

fn views_cannot_outlive_the_array(array: SharedArray<u8>) {
    let element = array.at(0);
    drop(array);
    element.get();
}

fn a_sweep_borrows_its_grid_mutably(rank: &Rank, mut grid: Grid<u8, 1>) {
    let _ = Sweep::new(0..1, Radius::<1>).run(rank, &mut grid, |_, _| grid.at([0]).get());
}

fn a_tile_cannot_outlive_its_phase(rank: &Rank, mut grid: Grid<u8, 1>) {
    let _escaped = grid.local(rank, |tile| tile.view());
}

#[farside::service]
trait Read {
    fn read(&self) -> u8;
}

impl Read for SharedArray<u8> {
    fn read(&self) -> u8 {
        self.at(0).get()
    }
}

fn a_service_borrows_its_arrays(rank: &Rank, mut array: SharedArray<u8>) {
    let _ = rank.serve(&array, |_: &Client<dyn Read>| Ok(array.local(rank, |_| ())));
}
