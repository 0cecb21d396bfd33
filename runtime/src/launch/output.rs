//! Merges the output of a job's processes without interleaving within a line.
//!
//! A partial line is buffered until its newline arrives, or until no process has written for `PARTIAL_LINE_TIMEOUT`, as
//! happens after a prompt. If another process writes after that, its output starts on a new line.

use std::io::{self, PipeReader, Write};
use std::os::fd::OwnedFd;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{read, retry_on_intr};

const PARTIAL_LINE_TIMEOUT: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };
const READ_BUFFER_BYTES: usize = 64 << 10;
/// This exceeds the capacity of a pipe. It stops the relay if a descendant that outlives the job keeps writing.
const MAX_BYTES_AFTER_JOB_END: usize = 2 << 20;
/// The process index for the launcher's own messages.
const LAUNCHER_PROCESS_INDEX: usize = usize::MAX;

#[derive(Clone, Copy)]
pub enum StreamKind {
    Stdout,
    Stderr,
}

/// The read end of one process's standard output or standard error.
pub struct ChildOutputStream {
    descriptor: OwnedFd,
    kind: StreamKind,
    process_index: usize,
    /// The prefix for each line.
    label: String,
    /// Bytes that have been read and not yet written.
    buffer: Vec<u8>,
    bytes_after_job_end: usize,
}

impl ChildOutputStream {
    pub fn new(descriptor: OwnedFd, kind: StreamKind, process_index: usize, label: String) -> Self {
        Self { descriptor, kind, process_index, label, buffer: Vec::new(), bytes_after_job_end: 0 }
    }
}

/// The result of one `poll`.
struct Readiness {
    /// For each stream, whether it has data or is closed.
    is_stream_ready: Vec<bool>,
    has_job_ended: bool,
}

fn poll_streams(streams: &[ChildOutputStream], job_end_reader: &PipeReader) -> io::Result<Readiness> {
    let mut poll_entries: Vec<_> =
        streams.iter().map(|stream| PollFd::new(&stream.descriptor, PollFlags::IN)).collect();
    poll_entries.push(PollFd::new(job_end_reader, PollFlags::IN));
    let has_partial_line = streams.iter().any(|stream| !stream.buffer.is_empty());
    // Without a partial line to write later, `poll` has no timeout.
    let timeout = has_partial_line.then_some(&PARTIAL_LINE_TIMEOUT);
    retry_on_intr(|| poll(&mut poll_entries, timeout))?;
    let is_ready = |entry: &PollFd| !entry.revents().is_empty();
    Ok(Readiness {
        is_stream_ready: poll_entries[..streams.len()].iter().map(is_ready).collect(),
        has_job_ended: is_ready(&poll_entries[streams.len()]),
    })
}

/// Writes the processes' output to the launcher's standard output and standard error.
pub struct OutputMultiplexer {
    /// Indexed by `StreamKind`.
    writers: [Box<dyn Write + Send>; 2],
    /// Whether both writers refer to the same file, so that a partial line in one affects the other.
    is_same_file: bool,
    /// For each writer, the process whose partial line it wrote last. `None` means that the writer is at the start of a
    /// line. With `is_same_file`, only entry 0 is used.
    partial_line_owners: [Option<usize>; 2],
}

impl OutputMultiplexer {
    pub fn new<Writer: Write + Send + 'static>(stdout: Writer, stderr: Writer, is_same_file: bool) -> Self {
        Self { writers: [Box::new(stdout), Box::new(stderr)], is_same_file, partial_line_owners: [None; 2] }
    }

    fn write_lines(&mut self, kind: StreamKind, process_index: usize, label: &str, text: &[u8]) -> io::Result<()> {
        let file_index = if self.is_same_file { 0 } else { kind as usize };
        let partial_line_owner = &mut self.partial_line_owners[file_index];
        let mut labelled_text = Vec::with_capacity(text.len());
        for line in text.split_inclusive(|&byte| byte == b'\n') {
            if *partial_line_owner != Some(process_index) {
                if partial_line_owner.is_some() {
                    labelled_text.push(b'\n');
                }
                labelled_text.extend_from_slice(label.as_bytes());
            }
            labelled_text.extend_from_slice(line);
            *partial_line_owner = if line.ends_with(b"\n") { None } else { Some(process_index) };
        }
        self.writers[kind as usize].write_all(&labelled_text)
    }

    pub fn write_launcher_message(&mut self, message: &str) -> io::Result<()> {
        self.write_lines(StreamKind::Stderr, LAUNCHER_PROCESS_INDEX, "", format!("farside: {message}\n").as_bytes())
    }

    /// Writes the first `byte_count` bytes of the buffer of `stream`, and removes them from it.
    fn write_buffered_bytes(&mut self, stream: &mut ChildOutputStream, byte_count: usize) -> io::Result<()> {
        self.write_lines(stream.kind, stream.process_index, &stream.label, &stream.buffer[..byte_count])?;
        stream.buffer.drain(..byte_count);
        Ok(())
    }

    fn flush_stream(&mut self, stream: &mut ChildOutputStream) -> io::Result<()> {
        self.write_buffered_bytes(stream, stream.buffer.len())
    }

    fn flush_streams(&mut self, streams: &mut [ChildOutputStream]) -> io::Result<()> {
        streams.iter_mut().try_for_each(|stream| self.flush_stream(stream))
    }

    /// Reads once from `stream`, writes its complete lines, and returns the number of bytes read, which is 0 at its end.
    fn relay_chunk(&mut self, stream: &mut ChildOutputStream, read_buffer: &mut [u8]) -> io::Result<usize> {
        // A pseudoterminal reports the end of its stream as an error.
        let byte_count = retry_on_intr(|| read(&stream.descriptor, &mut *read_buffer)).unwrap_or(0);
        let chunk = &read_buffer[..byte_count];
        let chunk_offset = stream.buffer.len();
        stream.buffer.extend_from_slice(chunk);
        if let Some(newline_index) = chunk.iter().rposition(|&byte| byte == b'\n') {
            self.write_buffered_bytes(stream, chunk_offset + newline_index + 1)?;
        }
        Ok(byte_count)
    }

    /// Relays `streams` until the write end of `job_end_reader` is closed, and then relays what remains in them.
    pub fn relay_streams(
        &mut self,
        mut streams: Vec<ChildOutputStream>,
        job_end_reader: &PipeReader,
    ) -> io::Result<()> {
        let mut read_buffer = vec![0; READ_BUFFER_BYTES];
        let mut was_idle_after_job_end = false;
        while !streams.is_empty() {
            let Readiness { is_stream_ready, has_job_ended } = poll_streams(&streams, job_end_reader)?;
            if !is_stream_ready.contains(&true) {
                if was_idle_after_job_end {
                    break;
                }
                if has_job_ended {
                    // Output may have arrived after `poll` checked the streams and before it checked `job_end_reader`,
                    // so one more poll is needed.
                    was_idle_after_job_end = true;
                } else {
                    self.flush_streams(&mut streams)?;
                }
            }
            // The order is reversed, so that a removal does not shift the remaining indices.
            for index in (0..streams.len()).rev().filter(|&index| is_stream_ready[index]) {
                let stream = &mut streams[index];
                let byte_count = self.relay_chunk(stream, &mut read_buffer)?;
                if has_job_ended {
                    stream.bytes_after_job_end += byte_count;
                }
                if byte_count == 0 || stream.bytes_after_job_end > MAX_BYTES_AFTER_JOB_END {
                    self.flush_stream(stream)?;
                    streams.remove(index);
                }
            }
        }
        self.flush_streams(&mut streams)
    }
}
