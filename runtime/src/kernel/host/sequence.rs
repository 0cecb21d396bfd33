//! The iterators of the kernel language. Unlike the standard ones, they are always inlined and are accessed by index,
//! so every item of an unrolled loop folds to a constant.

use super::arithmetic::IntegerArithmetic;
use super::unroll::build_array;

#[diagnostic::on_unimplemented(
    message = "a kernel cannot iterate over `{Self}`",
    note = "iterate over a range, a slice, or an array of `Copy` items"
)]
pub trait Sequence {
    type Item;
    /// An upper bound on the length, or `usize::MAX` if the type gives none.
    const MAX_LENGTH: usize = usize::MAX;

    fn get_length(&self) -> usize;

    /// `index` is less than the length, and is passed at most once.
    fn take_item(&mut self, index: usize) -> Self::Item;
}

/// Implements `Sequence`, from its type parameters, its item type, its maximum length and the bodies of its methods.
macro_rules! impl_sequence {
    (
        [$($parameters:tt)*] $type:ty => $item:ty, $max_length:expr;
        fn get_length(&$self_1:ident) $length:block
        fn take_item(&mut $self_2:ident, $index:ident) $take_item:block
    ) => {
        #[diagnostic::do_not_recommend]
        impl<$($parameters)*> Sequence for $type {
            type Item = $item;
            const MAX_LENGTH: usize = $max_length;

            #[inline(always)]
            fn get_length(&$self_1) -> usize $length

            #[inline(always)]
            fn take_item(&mut $self_2, $index: usize) -> $item $take_item
        }
    };
}

impl_sequence! {
    [T: Copy, const N: usize] [T; N] => T, N;
    fn get_length(&self) { N }
    fn take_item(&mut self, index) { self[index] }
}

impl_sequence! {
    ['a, T, const N: usize] &'a [T; N] => &'a T, N;
    fn get_length(&self) { N }
    fn take_item(&mut self, index) { &self[index] }
}

impl_sequence! {
    ['a, T] &'a [T] => &'a T, usize::MAX;
    fn get_length(&self) { self.len() }
    fn take_item(&mut self, index) { &self[index] }
}

impl_sequence! {
    ['a, T] &'a Vec<T> => &'a T, usize::MAX;
    fn get_length(&self) { self.len() }
    fn take_item(&mut self, index) { &self[index] }
}

pub struct MutableItems<'a, T, const N: usize>([Option<&'a mut T>; N]);

impl_sequence! {
    ['a, T, const N: usize] MutableItems<'a, T, N> => &'a mut T, N;
    fn get_length(&self) { N }
    fn take_item(&mut self, index) { self.0[index].take().expect("each item is taken once") }
}

/// `iter` and `len`, as methods so that the receiver is dereferenced as usual.
pub trait Iterable {
    #[inline(always)]
    fn iter_in_kernel(&self) -> &Self {
        self
    }
}

impl<T> Iterable for [T] {}
impl<T, const N: usize> Iterable for [T; N] {}

pub trait ArrayMethods<T, const N: usize> {
    fn iter_mut_in_kernel(&mut self) -> MutableItems<'_, T, N>;

    fn map_in_kernel<U>(&self, convert: impl Fn(T) -> U) -> [U; N]
    where
        T: Copy;
}

impl<T, const N: usize> ArrayMethods<T, N> for [T; N] {
    #[inline(always)]
    fn iter_mut_in_kernel(&mut self) -> MutableItems<'_, T, N> {
        let mut remaining_items = self.as_mut_slice();
        MutableItems(build_array(
            #[inline(always)]
            |_| remaining_items.split_off_first_mut(),
        ))
    }

    #[inline(always)]
    fn map_in_kernel<U>(&self, convert: impl Fn(T) -> U) -> [U; N]
    where
        T: Copy,
    {
        build_array(
            #[inline(always)]
            |index| convert(self[index]),
        )
    }
}

#[derive(Clone, Copy)]
pub struct IntegerRange<T> {
    start: T,
    length: usize,
}

#[inline(always)]
pub fn create_range<T: IntegerArithmetic>(start: T, end: T, includes_end: bool) -> IntegerRange<T> {
    let distance = end.to_word().wrapping_sub(start.to_word()) as usize;
    IntegerRange { start, length: if start <= end { distance.saturating_add(includes_end.into()) } else { 0 } }
}

impl_sequence! {
    [T: IntegerArithmetic] IntegerRange<T> => T, usize::MAX;
    fn get_length(&self) { self.length }
    fn take_item(&mut self, index) { T::from_word(self.start.to_word().wrapping_add(index as u64)) }
}

/// Indices of an array of `N` items.
#[derive(Clone, Copy)]
pub struct IndexRange<const N: usize>(IntegerRange<usize>);

pub trait Indexable {
    type Indices;

    fn create_indices(&self, start: usize) -> Self::Indices;
}

impl<T, const N: usize> Indexable for [T; N] {
    type Indices = IndexRange<N>;

    #[inline(always)]
    fn create_indices(&self, start: usize) -> IndexRange<N> {
        IndexRange(create_range(start, N, false))
    }
}

impl<T> Indexable for [T] {
    type Indices = IntegerRange<usize>;

    #[inline(always)]
    fn create_indices(&self, start: usize) -> IntegerRange<usize> {
        create_range(start, self.len(), false)
    }
}

/// Returns `start..list.len()`.
#[inline(always)]
pub fn create_index_range<L: Indexable + ?Sized>(start: usize, list: &L) -> L::Indices {
    list.create_indices(start)
}

impl_sequence! {
    [const N: usize] IndexRange<N> => usize, N;
    fn get_length(&self) { self.0.get_length() }
    fn take_item(&mut self, index) { self.0.take_item(index) }
}

pub struct Map<S, F>(S, F);

#[inline(always)]
pub fn map<S: Sequence, U, F: Fn(S::Item) -> U>(items: S, convert: F) -> Map<S, F> {
    Map(items, convert)
}

impl_sequence! {
    [S: Sequence, U, F: Fn(S::Item) -> U] Map<S, F> => U, S::MAX_LENGTH;
    fn get_length(&self) { self.0.get_length() }
    fn take_item(&mut self, index) { self.1(self.0.take_item(index)) }
}

pub struct Enumerate<S>(S);

#[inline(always)]
pub fn enumerate<S: Sequence>(items: S) -> Enumerate<S> {
    Enumerate(items)
}

impl_sequence! {
    [S: Sequence] Enumerate<S> => (usize, S::Item), S::MAX_LENGTH;
    fn get_length(&self) { self.0.get_length() }
    fn take_item(&mut self, index) { (index, self.0.take_item(index)) }
}

pub struct Zip<A, B>(A, B);

#[inline(always)]
pub fn zip<A: Sequence, B: Sequence>(first: A, second: B) -> Zip<A, B> {
    Zip(first, second)
}

impl_sequence! {
    [A: Sequence, B: Sequence] Zip<A, B> => (A::Item, B::Item),
        if A::MAX_LENGTH < B::MAX_LENGTH { A::MAX_LENGTH } else { B::MAX_LENGTH };
    fn get_length(&self) { self.0.get_length().min(self.1.get_length()) }
    fn take_item(&mut self, index) { (self.0.take_item(index), self.1.take_item(index)) }
}

/// The items of `items` at the indices `first + index * stride`, for each `index` below `length`.
pub struct Strided<S> {
    items: S,
    first: usize,
    stride: isize,
    length: usize,
}

impl_sequence! {
    [S: Sequence] Strided<S> => S::Item, S::MAX_LENGTH;
    fn get_length(&self) { self.length }
    fn take_item(&mut self, index) {
        self.items.take_item(self.first.wrapping_add_signed(index as isize * self.stride))
    }
}

#[inline(always)]
pub fn rev<S: Sequence>(items: S) -> Strided<S> {
    let length = items.get_length();
    Strided { items, first: length.wrapping_sub(1), stride: -1, length }
}

#[inline(always)]
pub fn skip<S: Sequence>(items: S, count: usize) -> Strided<S> {
    let length = items.get_length().saturating_sub(count);
    Strided { items, first: count, stride: 1, length }
}

#[inline(always)]
pub fn take<S: Sequence>(items: S, count: usize) -> Strided<S> {
    let length = items.get_length().min(count);
    Strided { items, first: 0, stride: 1, length }
}

#[inline(always)]
pub fn step_by<S: Sequence>(items: S, step: usize) -> Strided<S> {
    let length = items.get_length().div_ceil(step);
    Strided { items, first: 0, stride: step as isize, length }
}

/// The closure is the last argument, so that its parameter types are known when its body is checked.
#[inline(always)]
pub fn apply_closure<A, R>(arguments: A, closure: impl FnOnce(A) -> R) -> R {
    closure(arguments)
}
