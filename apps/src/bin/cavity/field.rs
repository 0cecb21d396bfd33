//! Post-processing of the flow: the velocity field, the centreline profile and the image.

use std::array::from_fn;
use std::io::Write;

use anyhow::Result;
use farside::ndarray::{Array2, Axis};
use farside::{Grid, Rank};
use farside_apps::image;

use crate::solver::{LID_SPEED, Lattice, compute_velocity};

pub const IMAGE_SIDE_PIXELS: usize = 768;

/// The velocity of each cell, in units of the lid speed.
pub type Velocities = Grid<[f64; 2], 2>;

/// Computes the velocity `field` from the populations in `lattice`. Collective.
pub fn set_velocities(rank: &Rank, field: &Velocities, lattice: &Lattice) {
    let [rows, columns] = field.tile_of(rank.id());
    // Chunks of rows bound the temporary memory.
    let chunk_row_count = (1_usize << 14).div_ceil(columns.len().max(1));
    for first_row in rows.clone().step_by(chunk_row_count) {
        let cells = [first_row..rows.end.min(first_row + chunk_row_count), columns.clone()];
        let populations = lattice.each_ref().map(|field| field.region(cells.clone()).get());
        let values = Array2::from_shape_fn(populations[0].dim(), |position| {
            compute_velocity(from_fn(|direction| populations[direction][position]))
                .map(|component| component / LID_SPEED)
        });
        field.region(cells).put(values.view());
    }
    rank.barrier();
}

/// Returns `[height, horizontal velocity]` along the vertical centreline, from the bottom wall to the lid. One-sided.
pub fn compute_centreline(field: &Velocities) -> Vec<[f64; 2]> {
    let size = field.size()[0];
    let middle_columns = field.region([0..size, (size - 1) / 2..size / 2 + 1]).get().mapv(|[horizontal, _]| horizontal);
    let speeds = middle_columns.mean_axis(Axis(1)).expect("the region has one or two columns");
    let cells = speeds.into_iter().enumerate().map(|(row, speed)| [(row as f64 + 0.5) / size as f64, speed]);
    [[0.0, 0.0]].into_iter().chain(cells).chain([[1.0, 1.0]]).collect()
}

/// Returns the indices of the two cells around the centre of `pixel`, each with its linear interpolation weight.
fn get_interpolation_weights(pixel: usize, cell_count: usize) -> [(usize, f64); 2] {
    let coordinate = ((pixel as f64 + 0.5) * cell_count as f64 / IMAGE_SIDE_PIXELS as f64 - 0.5).max(0.0);
    [
        (coordinate as usize, 1.0 - coordinate.fract()),
        ((coordinate as usize + 1).min(cell_count - 1), coordinate.fract()),
    ]
}

/// Renders the speed and the streamlines as a PNG. One-sided.
pub fn render_flow(field: &Velocities, output: &mut dyn Write) -> Result<()> {
    let size = field.size()[0];
    // The stream function of a pixel is the flux between it and the bottom wall.
    let mut speeds = Array2::zeros((IMAGE_SIDE_PIXELS, IMAGE_SIDE_PIXELS));
    let mut stream_function = Array2::zeros((IMAGE_SIDE_PIXELS, IMAGE_SIDE_PIXELS));
    let mut flux = vec![0.0; IMAGE_SIDE_PIXELS];
    for row in 0..IMAGE_SIDE_PIXELS {
        let rows = get_interpolation_weights(row, size)
            .map(|(row, weight)| (field.region([row..row + 1, 0..size]).get(), weight));
        for (column, flux) in flux.iter_mut().enumerate() {
            let mut velocity = [0.0_f64; 2];
            for (cells, row_weight) in &rows {
                for (cell_column, column_weight) in get_interpolation_weights(column, size) {
                    let weight = row_weight * column_weight;
                    velocity[0] += cells[[0, cell_column]][0] * weight;
                    velocity[1] += cells[[0, cell_column]][1] * weight;
                }
            }
            *flux += velocity[0] / IMAGE_SIDE_PIXELS as f64;
            speeds[[row, column]] = velocity[0].hypot(velocity[1]);
            stream_function[[row, column]] = *flux;
        }
    }
    // Contour levels are denser near zero, to show the weak corner eddies.
    let contour_levels = stream_function.mapv(|stream: f64| (stream.signum() * stream.abs().powf(0.3) * 24.0).floor());
    let get_palette_index = |row: usize, column: usize| {
        let neighbours = [[row.saturating_sub(1), column], [row, column.saturating_sub(1)]];
        let is_streamline =
            neighbours.iter().any(|&position| contour_levels[position] != contour_levels[[row, column]]);
        255.0 * (f64::powf(speeds[[row, column]], 0.7) + if is_streamline { 0.35 } else { 0.0 })
    };
    let rows = (0..IMAGE_SIDE_PIXELS)
        .rev()
        .map(|row| (0..IMAGE_SIDE_PIXELS).map(|column| get_palette_index(row, column) as u8).collect());
    image::encode_png([IMAGE_SIDE_PIXELS; 2], rows, output)
}
