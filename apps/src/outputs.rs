//! The output files of a run. They are validated before the first step and written before the report.

use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Result, bail};
use farside::Rank;
use farside::store::{Output, Stored};

use crate::console::{print_message, print_result};

/// The file paths from the command line.
pub struct FilePaths<'a> {
    /// `--init`.
    pub init: Option<&'a Path>,
    /// `--output`.
    pub output: Option<&'a Path>,
    /// `--png`.
    pub png: Option<&'a Path>,
    /// The file in the directory of `--checkpoint`.
    pub checkpoint: Option<&'a Path>,
}

/// The files of `--output` and `--png`.
pub struct Outputs {
    array: Option<Output>,
    image: Option<Output>,
}

fn is_same_file(first: &Path, second: &Path) -> bool {
    let get_identity = |path: &Path| path.metadata().ok().map(|metadata| (metadata.dev(), metadata.ino()));
    first == second || get_identity(first).is_some_and(|identity| Some(identity) == get_identity(second))
}

impl Outputs {
    /// Checks the paths, and reserves disk space for `field` and for an image of `image_size_bytes`. Collective.
    pub fn open(rank: &Rank, paths: &FilePaths, field: &dyn Stored, image_size_bytes: usize) -> Result<Self> {
        let open_output = |path: Option<&Path>| path.map(|path| Output::new(rank, path)).transpose();
        let array = open_output(paths.output)?;
        let image = open_output(paths.png)?;
        let [output, png] = [&array, &image].map(|file| file.as_ref().map(Output::path));
        // `--output` may replace `--init`, as that continues a field in place.
        let conflicting_pairs = [
            ("--output and --png", output, png),
            ("--init and --png", paths.init, png),
            ("--output and the checkpoint", output, paths.checkpoint),
            ("--png and the checkpoint", png, paths.checkpoint),
        ];
        for (option_names, first, second) in conflicting_pairs {
            if let Some(first) = first
                && let Some(second) = second
                && is_same_file(first, second)
            {
                bail!("{option_names} are both {}", first.display());
            }
        }
        if let Some(file) = &array {
            file.reserve_space_for(rank, field)?;
        }
        if let Some(file) = &image {
            file.reserve_space(rank, image_size_bytes)?;
        }
        Ok(Self { array, image })
    }

    /// Writes the files, and then rank 0's `report`. One failure does not prevent the others. Collective.
    pub fn write_results(
        &self,
        rank: &Rank,
        field: &dyn Stored,
        write_image: impl FnOnce(&mut dyn Write) -> Result<()>,
        report: Option<String>,
    ) -> Result<()> {
        let save_result = self.array.as_ref().map_or(Ok(()), |file| file.save(rank, field));
        let draw_result = self.image.as_ref().map_or(Ok(()), |file| file.write(rank, write_image));
        let mut print_outcome = Ok(());
        if let Some(report) = report {
            if self.array.iter().chain(&self.image).any(Output::is_standard_output) {
                print_message(report);
            } else {
                print_outcome = print_result(report);
            }
        }
        // The first rank to return an error aborts the job, so all ranks must have finished writing.
        rank.barrier();
        save_result.and(draw_result)?;
        print_outcome
    }
}
