//! Tests that invalid programs fail to compile, and that each error points at the token that causes it.

#[test]
fn errors_point_at_the_offending_token() {
    trybuild::TestCases::new().compile_fail("tests/ui/*.rs");
}

// Only a rank's own thread may call collectives, a rank has one handle to each array, and a lock guard belongs to the
// thread that acquired it.
static_assertions::assert_not_impl_any!(farside::Rank: Send, Sync, Clone);
static_assertions::assert_not_impl_any!(farside::Team: Send, Sync, Clone);
static_assertions::assert_not_impl_any!(farside::SharedArray<u8>: Clone);
static_assertions::assert_not_impl_any!(farside::Segment<u8>: Clone);
static_assertions::assert_not_impl_any!(farside::Grid<u8, 2>: Clone);
static_assertions::assert_not_impl_any!(farside::Guard<'static>: Send);
