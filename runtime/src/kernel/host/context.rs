//! The state of one call of a kernel, which decides what a failure does.
//!
//! A failure is a failed assertion, an index out of bounds or invalid integer arithmetic. A vectorised loop only sets a
//! flag, and continues with an arbitrary value. The sweep then repeats those cells with `Invocation::Strict`.

use std::cell::UnsafeCell;
use std::fmt::Arguments;

use super::unroll::build_array;
use crate::kernel::syntax::Function;
use crate::types::plain::Plain;

/// A `Cell<bool>` that is inlined at every optimisation level. A kernel uses it for each operation, so calls would make
/// a debug build a hundred times slower.
pub struct Flag(UnsafeCell<bool>);

impl Flag {
    #[inline(always)]
    pub fn new(value: bool) -> Self {
        Self(UnsafeCell::new(value))
    }

    #[inline(always)]
    pub fn is_set(&self) -> bool {
        // SAFETY: the flag is not `Sync`, and no reference to its value exists.
        unsafe { *self.0.get() }
    }

    #[inline(always)]
    fn set_value(&self, value: bool) {
        // SAFETY: the flag is not `Sync`, and no reference to its value exists.
        unsafe { *self.0.get() = value }
    }
}

/// The purpose for which a sweep calls a stencil. Only kernels read it.
#[derive(Clone, Copy)]
pub enum Invocation<'a> {
    /// A failure panics.
    Strict,
    /// A failure sets the flag.
    Deferred(&'a Flag),
    /// The kernel passes its description to the callback. It then runs as usual, but nothing fails: with an early
    /// return, the compiler would miss that two calls load the same captures.
    Describe(&'a dyn Fn(&Function)),
}

/// The cell and the step that a failure's message names.
#[derive(Clone, Copy)]
pub struct CellLabel {
    position: [usize; 3],
    /// The number of valid entries of `position`.
    axis_count: usize,
    step: Option<usize>,
}

impl CellLabel {
    #[inline(always)]
    pub fn new<const D: usize>(position: [usize; D], step: Option<usize>) -> Self {
        let position = build_array(
            #[inline(always)]
            |axis| if axis < D { position[axis] } else { 0 },
        );
        Self { position, axis_count: D, step }
    }
}

/// The type of a kernel's first parameter.
pub trait FirstParameter {
    fn get_label(&self) -> CellLabel;
}

/// A source's step number.
impl FirstParameter for usize {
    #[inline(always)]
    fn get_label(&self) -> CellLabel {
        CellLabel::new([], Some(*self))
    }
}

/// A position from `Tile::apply`.
impl<const D: usize> FirstParameter for [usize; D] {
    #[inline(always)]
    fn get_label(&self) -> CellLabel {
        CellLabel::new(*self, None)
    }
}

/// The type of a kernel's second parameter.
pub trait SecondParameter {
    #[inline(always)]
    fn get_invocation(&self) -> Invocation<'_> {
        Invocation::Strict
    }
}

/// The cell values of a source or of a reduction.
impl<T: Plain, const N: usize> SecondParameter for [T; N] {}

pub struct Context<'a> {
    /// `None` if a failure panics.
    failure_flag: Option<&'a Flag>,
    /// Whether integer overflow is a failure, as it is in a debug build.
    checks_overflow: bool,
    /// It is false in a branch that is evaluated although its condition does not select it.
    is_active: Flag,
    label: CellLabel,
}

impl<'a> Context<'a> {
    #[inline(always)]
    pub fn new(label: CellLabel, invocation: Invocation<'a>, checks_overflow: bool) -> Self {
        let failure_flag = if let Invocation::Deferred(flag) = invocation { Some(flag) } else { None };
        let is_active = Flag::new(!matches!(invocation, Invocation::Describe(_)));
        Self { failure_flag, checks_overflow, is_active, label }
    }

    /// Whether the code that is running affects the kernel's result.
    #[inline(always)]
    pub(super) fn is_active(&self) -> bool {
        self.is_active.is_set()
    }

    /// Evaluates `branch`, whose failures count only if `is_selected`.
    #[inline(always)]
    pub fn evaluate_branch<R>(&self, is_selected: bool, branch: impl FnOnce() -> R) -> R {
        let was_active = self.is_active.is_set();
        self.is_active.set_value(was_active & is_selected);
        let value = branch();
        self.is_active.set_value(was_active);
        value
    }

    /// Records whether a check has failed. If that requires a panic, this returns the label for `panic_at_cell`.
    #[inline(always)]
    pub fn record_check(&self, has_failed: bool) -> Option<CellLabel> {
        let has_failed = has_failed & self.is_active.is_set();
        if let Some(flag) = self.failure_flag {
            flag.set_value(flag.is_set() | has_failed);
            return None;
        }
        if has_failed { Some(self.label) } else { None }
    }

    #[inline(always)]
    #[track_caller]
    pub(super) fn check_overflow(&self, has_overflowed: bool) {
        if let Some(label) = self.record_check(has_overflowed & self.checks_overflow) {
            panic_at_cell(label, format_args!("integer overflow"));
        }
    }
}

#[cold]
#[track_caller]
pub fn panic_at_cell(label: CellLabel, message: Arguments) -> ! {
    let position = &label.position[..label.axis_count];
    let cell = if position.is_empty() { String::new() } else { format!(" at cell {position:?}") };
    let step = label.step.map_or(String::new(), |step| format!(" in step {step}"));
    panic!("a kernel failed{cell}{step}: {message}")
}

#[inline(always)]
pub fn select_value<T>(condition: bool, if_true: T, if_false: T) -> T {
    if condition { if_true } else { if_false }
}

/// The type parameter of a call of a function that lacks `#[kernel_fn]`, which has no implementation.
#[diagnostic::on_unimplemented(
    message = "a kernel cannot call this function, because it lacks `#[farside::kernel_fn]`",
    label = "not a kernel function",
    note = "add `#[farside::kernel_fn]` to its definition or to its `impl` block, or compute the value outside the kernel",
    note = "the methods of numbers, such as `a.max(b)`, need no attribute. `docs/kernels.md` lists them"
)]
pub trait KernelFunction {}

/// The macro resolves a call to this type if the callee has no type of the same name from `#[kernel_fn]`.
pub struct MissingAttribute;

impl MissingAttribute {
    pub fn call_in_kernel<A: KernelFunction, R>(_: &Context, _arguments: A) -> (R, fn() -> Function<'static>) {
        unreachable!("no type implements `KernelFunction`")
    }
}

/// The types for which the macro explains a call of an unknown method. It excludes references, because a method of a
/// reference would hide those of its target.
pub trait MethodReceiver {}

impl<T, const N: usize> MethodReceiver for [T; N] {}
impl<T> MethodReceiver for [T] {}
