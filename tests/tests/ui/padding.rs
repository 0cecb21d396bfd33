use farside::Shared;

#[derive(Clone, Copy, Shared)]
#[repr(C)]
struct InteriorPadding {
    small: u8,
    large: u64,
}

#[derive(Clone, Copy, Shared)]
#[repr(C)]
struct TrailingPadding {
    large: u64,
    small: u32,
}

fn main() {}
