#[derive(Clone, Copy, farside::Shared)]
#[repr(C, r#packed)]
struct RawIdentifier {
    tag: u8,
    value: u64,
}

macro_rules! define {
    ($hint:meta) => {
        #[derive(Clone, Copy, farside::Shared)]
        #[repr(C, $hint)]
        struct FromMacro(u64);
    };
}
define!(packed(2));

fn main() {}
