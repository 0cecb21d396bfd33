//! Loops that are unrolled before the optimiser sees them, whatever the size of their bodies.

use std::mem::MaybeUninit;

use super::context::Context;
use super::sequence::Sequence;

/// A longer loop is left to the compiler.
pub const MAX_UNROLLED_ITERATIONS: usize = 64;

/// Evaluates `$body` with each `$index` below `$count`, which is a constant. Up to `MAX_UNROLLED_ITERATIONS`, each
/// index is a literal, and the compiler generates no code for the others.
macro_rules! repeat_statement {
    ($index:ident < $count:expr, $body:expr) => {
        if const { $count > MAX_UNROLLED_ITERATIONS } {
            for $index in 0..$count {
                $body;
            }
        } else {
            repeat_statement!($index < $count, $body, [0 8 16 24 32 40 48 56]);
        }
    };
    ($index:ident < $count:expr, $body:expr, [$($group:literal)*]) => {$(
        if const { $group < $count } {
            repeat_statement!($index < $count, $body, $group + [0 1 2 3 4 5 6 7]);
        }
    )*};
    ($index:ident < $count:expr, $body:expr, $group:literal + [$($offset:literal)*]) => {$(
        if const { $group + $offset < $count } {
            let $index = const { $group + $offset };
            $body;
        }
    )*};
}

/// Like `std::array::from_fn`, but inlined and unrolled.
#[inline(always)]
pub fn build_array<T, const N: usize>(mut create_item: impl FnMut(usize) -> T) -> [T; N] {
    let mut items = MaybeUninit::<[T; N]>::uninit();
    let first_item = items.as_mut_ptr().cast::<T>();
    // SAFETY: each index is below `N`, and every item is then initialised.
    unsafe {
        repeat_statement!(index < N, first_item.add(index).write(create_item(index)));
        items.assume_init()
    }
}

/// Calls `visit_index` with each index below `N`, inlined and unrolled.
#[inline(always)]
pub fn for_each_index<const N: usize>(mut visit_index: impl FnMut(usize)) {
    repeat_statement!(index < N, visit_index(index));
}

/// How the body of a `for` loop ends.
pub enum LoopExit<R> {
    Continue,
    Break,
    Return(R),
}

/// A `for` loop whose body is a closure.
pub struct UnrolledLoop<S, F, R> {
    items: S,
    body: F,
    exit: LoopExit<R>,
}

impl<S: Sequence, F: FnMut(S::Item) -> LoopExit<R>, R> UnrolledLoop<S, F, R> {
    #[inline(always)]
    pub fn new(items: S, body: F) -> Self {
        Self { items, body, exit: LoopExit::Continue }
    }

    #[inline(always)]
    fn run_iteration(&mut self, index: usize) {
        if index < self.items.get_length() && matches!(self.exit, LoopExit::Continue) {
            self.exit = (self.body)(self.items.take_item(index));
        }
    }

    /// Runs `COUNT` iterations from `first_index`. A range's length cannot be a generic argument if it depends on a
    /// generic parameter, so the macro calls this once for each set bit of the length.
    #[inline(always)]
    pub fn run_iterations<const COUNT: usize>(&mut self, first_index: usize) {
        repeat_statement!(index < COUNT, self.run_iteration(first_index + index));
    }

    /// Runs the whole loop, unrolled if the type of its items bounds their number.
    #[inline(always)]
    pub fn run_all_iterations(&mut self, context: &Context) {
        if const { S::MAX_LENGTH > MAX_UNROLLED_ITERATIONS } {
            // In a branch that is not selected, the length may be huge, as in `if n > 0 { .. 0..n - 1 .. }`.
            if !context.is_active() {
                return;
            }
            for index in 0..self.items.get_length() {
                self.run_iteration(index);
                if !matches!(self.exit, LoopExit::Continue) {
                    break;
                }
            }
        } else {
            repeat_statement!(index < S::MAX_LENGTH, self.run_iteration(index));
        }
    }

    /// Returns the operand of the `return` that ended the loop, if any.
    #[inline(always)]
    pub fn into_return_value(self) -> Option<R> {
        if let LoopExit::Return(value) = self.exit { Some(value) } else { None }
    }
}
