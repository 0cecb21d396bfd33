#[derive(Clone, Copy)]
struct NotShared(bool);

#[derive(Clone, Copy, farside::Shared)]
#[repr(C)]
struct Container {
    inner: NotShared,
}

fn main() {}
