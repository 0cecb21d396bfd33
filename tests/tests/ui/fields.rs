use farside::Shared;

#[derive(Clone, Copy, Shared)]
#[repr(C)]
struct BoolField {
    count: u8,
    is_set: bool,
}

#[derive(Clone, Copy, Shared)]
#[repr(C)]
struct PointerField {
    next: [*const u64; 2],
}

#[derive(Clone, Copy, Shared)]
struct MissingRepr {
    value: u64,
}

#[derive(Clone, Copy, Shared)]
#[repr(C, packed)]
struct Packed {
    value: u64,
}

#[derive(Clone, Copy, Shared)]
#[repr(C)]
enum NotAStruct {
    Variant,
}

fn main() {}
