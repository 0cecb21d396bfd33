use farside::store::Stored;
use farside::{Destination, Number, Registrable, Source};

fn access_source_buffer(source: impl Source<u8>) {
    source.as_buffer();
}

fn access_internal_buffers(mut destination: impl Destination<u8>, mut owned: impl Registrable<u8>, array: &dyn Stored) {
    destination.as_buffer_mut();
    owned.as_raw_buffer();
    array.get_contents();
}

fn add_numbers<T: Number>(number: T) -> T {
    number.add_wrapping(number)
}

fn main() {}
