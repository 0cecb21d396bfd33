//! Renders a grid as a PNG image, from black at the minimum value to yellow at the maximum.

use std::array::from_fn;
use std::io::Write;

use anyhow::Result;
use farside::ndarray::Dimension;
use farside::{Grid, Ix};

/// A grid with more cells than this along an axis is downsampled.
const MAX_SIDE_PIXELS: usize = 4096;
const MAX_CHUNK_CELLS: usize = 1 << 16;

/// Returns an upper bound, in bytes, for the image of a grid of `height` by `width` cells.
pub fn get_max_file_size([height, width]: [usize; 2]) -> usize {
    let stride = height.max(width).div_ceil(MAX_SIDE_PIXELS);
    // Each row has a filter byte, and deflate can expand data by an eighth.
    height.div_ceil(stride) * (width.div_ceil(stride) + 1) * 9 / 8 + 4096
}

/// Renders the last two axes of `grid`, at the middle index of any other axis. One-sided.
pub fn render_grid<const D: usize>(grid: &Grid<f64, D>, output: &mut dyn Write) -> Result<()>
where
    Ix<D>: Dimension,
{
    let size = grid.size();
    let [height, width] = [size[D - 2], size[D - 1]];
    let stride = height.max(width).div_ceil(MAX_SIDE_PIXELS);
    // A long row is read in chunks, which each start at a sampled column.
    let chunk_width = MAX_CHUNK_CELLS.next_multiple_of(stride);
    let read_chunk = move |row: usize, first_column: usize| {
        let ranges = from_fn(|axis| match D - axis {
            1 => first_column..width.min(first_column + chunk_width),
            2 => row..row + 1,
            _ => size[axis] / 2..size[axis] / 2 + 1,
        });
        grid.region(ranges).get().into_raw_vec_and_offset().0.into_iter().step_by(stride)
    };
    let read_row = |row| (0..width).step_by(chunk_width).flat_map(move |column| read_chunk(row, column));
    let read_rows = || (0..height).step_by(stride).map(read_row);
    let finite_values = read_rows().flatten().filter(|value| value.is_finite());
    let (min, max) = finite_values.fold((f64::MAX, f64::MIN), |(min, max), value| (value.min(min), value.max(max)));
    let scale = 255.0 / (max - min);

    let levels = read_rows().map(|row| row.map(|value| ((value - min) * scale + 0.5) as u8).collect());
    encode_png([height, width].map(|length| length.div_ceil(stride)), levels, output)
}

/// Encodes `rows` of palette indices as a PNG, top row first.
pub fn encode_png(
    [height, width]: [usize; 2],
    rows: impl Iterator<Item = Vec<u8>>,
    output: &mut dyn Write,
) -> Result<()> {
    let mut encoder = png::Encoder::new(output, width as u32, height as u32);
    encoder.set_color(png::ColorType::Indexed);
    encoder.set_deflate_compression(png::DeflateCompression::Level(2));
    encoder.set_palette(
        (0..256).flat_map(|level| colorous::INFERNO.eval_rational(level, 256).into_array()).collect::<Vec<_>>(),
    );
    let mut png_writer = encoder.write_header()?;
    let mut pixel_writer = png_writer.stream_writer()?;
    for row in rows {
        pixel_writer.write_all(&row)?;
    }
    pixel_writer.finish()?;
    Ok(png_writer.finish()?)
}
