//! The syntax tree that `kernel!` and `#[kernel_fn]` emit as static data, and from which `graph` builds a kernel's
//! graph.
//!
//! The compiler has type-checked the code that a tree describes. The macros have already lowered `match`, `&&`, `||`,
//! compound assignments and an iterator's consumers to the nodes here, and have removed shared references.

use super::value::ExternalValue;

/// The body of a kernel or of a helper function, with the values that it takes from outside.
pub struct Function<'a> {
    pub parameters: &'static [Pattern],
    pub body: &'static Expression,
    /// Every binding in the function, including those in its closures, has its own index below this count.
    pub local_count: usize,
    pub externals: Vec<External<'a>>,
}

/// What an `Expression::External` refers to.
pub enum External<'a> {
    /// A literal, a `const` or a `static`. It is folded into the graph.
    Constant(ExternalValue<'a>),
    /// A variable that the kernel captures. It is a parameter of the graph.
    Capture(ExternalValue<'a>),
    /// A helper function, instantiated with the generic arguments of its call site.
    Helper(fn() -> Function<'static>),
}

/// A position in the user's source, as `file:line:column`.
pub type SourceLocation = &'static str;

/// An irrefutable pattern.
pub enum Pattern {
    Wildcard,
    Local(usize),
    /// The patterns of the first and of the last items of a tuple or an array. There is a `..` between them.
    List(&'static [Pattern], &'static [Pattern]),
    Struct(&'static [(&'static str, Pattern)]),
}

pub enum Expression {
    /// An index into `Function::externals`.
    External(usize),
    Local(usize),
    /// An array, a tuple or a tuple struct. The empty list is `()`.
    List(&'static [Expression]),
    /// A struct's fields, and the value after `..` that supplies the others.
    Struct(&'static [(&'static str, Expression)], Option<&'static Expression>),
    /// A struct's field, or a tuple's field by its decimal index.
    Field(&'static Expression, &'static str),
    /// An array's item, or a grid's cell at an offset. An index out of bounds is a failure.
    Index(&'static Expression, &'static Expression, SourceLocation),
    /// `*value`. It has an effect only on an item of `Builtin::IterMut`.
    Dereference(&'static Expression),
    Let(Pattern, Option<&'static Expression>),
    /// Assigns the second operand to the first, which is a `Local` within any `Field`, `Index` and `Dereference`.
    Assign(&'static Expression, &'static Expression),
    /// Its value is that of its last expression, or `()` if it is empty.
    Block(&'static [Expression]),
    If(&'static Expression, &'static Expression, &'static Expression),
    /// A loop's pattern, its items and its body.
    For(Pattern, &'static Expression, &'static Expression),
    Break,
    Continue,
    /// Leaves the innermost closure or function.
    Return(&'static Expression),
    /// A closure never assigns to a variable that is declared outside it.
    Closure(&'static [Pattern], &'static Expression),
    /// Calls a closure or an `External::Helper`. A method's receiver is its first argument.
    Call(&'static Expression, &'static [Expression]),
    Builtin(Builtin, &'static [Expression], SourceLocation),
}

/// An operation of the kernel language. Each comment lists the operands.
#[derive(Clone, Copy, Debug)]
pub enum Builtin {
    /// One or two numbers or `bool`s, for a Rust operator such as `"+"`, `"<<"` or `"!"`. `"=="` and `"!="` also
    /// compare arrays and tuples.
    Operator(&'static str),
    /// A number and the arguments of its method of this name, or the argument of `from_bits`.
    Method(&'static str),
    /// A value, and any value of the type to which `as`, `from` or `into` converts it.
    Cast,
    /// A condition, which is a failure with this message if it is false.
    Assert(&'static str),
    /// No operands. It is a failure with this message, and its value may stand for one of any type.
    Panic(&'static str),
    /// The kernel's first argument.
    Position,
    /// The kernel's first argument.
    Step,
    /// An array or a slice.
    Length,
    /// An item and a length.
    Repeat,
    /// A closure and a length.
    FromFn,
    /// An array and a closure.
    MapArray,
    /// The start and the end. This and the remaining operations return iterators, whose items are evaluated lazily. An
    /// array or a slice is itself an iterator.
    Range,
    /// The first and the last value.
    RangeInclusive,
    /// An assignable array. Each item is a mutable reference.
    IterMut,
    /// An iterator and a closure.
    Map,
    /// An iterator.
    Enumerate,
    /// Two iterators.
    Zip,
    /// An iterator.
    Reverse,
    /// An iterator and a count.
    Skip,
    /// An iterator and a count.
    Take,
    /// An iterator and a step.
    StepBy,
}
