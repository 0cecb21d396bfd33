//! The state of a translation: the variables in scope, the values from outside the kernel, and the side effects so far.

use proc_macro2::{Ident, Span, TokenStream};
use quote::{ToTokens, format_ident, quote, quote_spanned};

/// The two forms of an expression or a pattern.
pub struct Translation {
    pub code: TokenStream,
    /// An `Expression` or a `Pattern` of the runtime's `kernel::syntax`.
    pub tree: TokenStream,
    /// It is set if the expression is an iterator.
    pub iterator: Option<IteratorInfo>,
}

impl Translation {
    pub fn new(code: TokenStream, tree: TokenStream) -> Self {
        Self { code, tree, iterator: None }
    }

    pub fn create_unit() -> Self {
        Self::new(quote!(()), quote!(Expression::List(&[])))
    }
}

pub fn split_translations(translations: Vec<Translation>) -> (Vec<TokenStream>, Vec<TokenStream>) {
    translations.into_iter().map(|translation| (translation.code, translation.tree)).unzip()
}

#[derive(Clone, Default)]
pub struct IteratorInfo {
    /// A constant `i128` expression that is at least the length, if a range gives one.
    pub max_length: Option<TokenStream>,
    /// The index of the variable whose items it borrows mutably.
    pub borrowed_local: Option<usize>,
}

#[derive(Clone, Default)]
pub struct Binding {
    pub name: String,
    pub index: usize,
    /// Its value, if that is a constant expression.
    pub constant: Option<TokenStream>,
    pub iterator: Option<IteratorInfo>,
    /// Whether its value is known to differ between cells or steps.
    pub is_varying: bool,
}

#[derive(Clone, Copy, Default)]
pub struct Effects {
    /// The lowest index of a variable that is assigned to.
    pub first_assigned_local: Option<usize>,
    pub has_return: bool,
    /// Whether there is a `break` or a `continue`.
    pub has_loop_exit: bool,
    pub reads_varying_value: bool,
}

impl Effects {
    pub fn record_assignment(&mut self, local: usize) {
        self.first_assigned_local = Some(self.first_assigned_local.map_or(local, |first| first.min(local)));
    }

    /// Whether a variable with an index below `local_count` is assigned to.
    pub fn assigns_outer_local(&self, local_count: usize) -> bool {
        self.first_assigned_local.is_some_and(|local| local < local_count)
    }

    pub fn merge_from(&mut self, other: Self) {
        if let Some(local) = other.first_assigned_local {
            self.record_assignment(local);
        }
        self.has_return |= other.has_return;
        self.has_loop_exit |= other.has_loop_exit;
        self.reads_varying_value |= other.reads_varying_value;
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum FunctionKind {
    BorrowingKernel,
    MoveKernel,
    Helper,
}

pub struct Translator {
    pub kind: FunctionKind,
    /// The variables in scope, with the innermost last.
    pub bindings: Vec<Binding>,
    pub local_count: usize,
    pub effects: Effects,
    /// Whether the innermost closure in the generated code is the body of a `for` loop.
    pub is_in_loop: bool,
    /// The lowest index of a variable whose items an enclosing loop borrows mutably.
    pub borrowed_local: Option<usize>,
    /// The `const` and `use` items, which move to the top so that the description can name them.
    pub items: Vec<TokenStream>,
    /// Each captured variable or field, with the index of its external.
    pub captures: Vec<(TokenStream, usize)>,
    /// The expression that describes each external.
    externals: Vec<TokenStream>,
    slots: Vec<Ident>,
}

/// The name of the `&Context` in the generated code.
pub fn get_context_name() -> Ident {
    Ident::new("__context", Span::mixed_site())
}

pub fn get_capture_name(external_index: usize) -> Ident {
    format_ident!("__capture_{external_index}", span = Span::mixed_site())
}

pub fn format_location(span: Span) -> String {
    let span = span.unwrap();
    format!("{}:{}:{}", span.file(), span.line(), span.column())
}

/// Generates the tree of `builtin`, a variant of the runtime's `Builtin`.
pub fn create_builtin_tree(builtin: TokenStream, operands: &[impl ToTokens], span: Span) -> TokenStream {
    let location = format_location(span);
    quote!(Expression::Builtin(Builtin::#builtin, &[#(#operands),*], #location))
}

/// Whether a name starts with an upper-case letter, as those of constants and types do.
pub fn is_upper_case(name: &Ident) -> bool {
    name.to_string().starts_with(char::is_uppercase)
}

/// Whether a name has no lower-case letter, as that of a constant.
pub fn is_constant_name(name: &Ident) -> bool {
    is_upper_case(name) && !name.to_string().contains(char::is_lowercase)
}

impl Translator {
    pub fn new(kind: FunctionKind) -> Self {
        Self {
            kind,
            bindings: Vec::new(),
            local_count: 0,
            effects: Effects::default(),
            is_in_loop: false,
            borrowed_local: None,
            items: Vec::new(),
            captures: Vec::new(),
            externals: Vec::new(),
            slots: Vec::new(),
        }
    }

    pub fn declare_local(&mut self, name: &Ident) -> usize {
        let index = self.local_count;
        self.local_count += 1;
        self.bindings.push(Binding { name: name.to_string(), index, ..Binding::default() });
        index
    }

    pub fn find_binding(&self, path: &syn::ExprPath) -> Option<&Binding> {
        let name = path.path.get_ident().filter(|_| path.qself.is_none())?;
        self.bindings.iter().rfind(|binding| name == &binding.name)
    }

    /// Runs `translate` in a scope of its own, and returns its effects without adding them to the enclosing ones.
    pub fn isolate_effects<T>(
        &mut self,
        translate: impl FnOnce(&mut Self) -> syn::Result<T>,
    ) -> syn::Result<(T, Effects)> {
        let binding_count = self.bindings.len();
        let outer_effects = std::mem::take(&mut self.effects);
        let result = translate(self)?;
        self.bindings.truncate(binding_count);
        Ok((result, std::mem::replace(&mut self.effects, outer_effects)))
    }

    pub fn count_externals(&self) -> usize {
        self.externals.len()
    }

    /// Adds an external that `description` evaluates to, and returns its index.
    pub fn add_external(&mut self, description: TokenStream) -> usize {
        self.externals.push(description);
        self.externals.len() - 1
    }

    /// Adds a `TypeSlot`, and an external that its method call `description` returns. Returns the slot's name and the
    /// external's tree.
    pub fn add_slot(&mut self, span: Span, description: TokenStream) -> (Ident, TokenStream) {
        self.add_slot_with(span, |slot| quote_spanned!(span=> #slot.#description))
    }

    pub fn add_slot_with(&mut self, span: Span, describe: impl FnOnce(&Ident) -> TokenStream) -> (Ident, TokenStream) {
        let slot = format_ident!("__slot_{}", self.slots.len(), span = Span::mixed_site().located_at(span));
        self.slots.push(slot.clone());
        let index = self.add_external(describe(&slot));
        (slot, quote!(Expression::External(#index)))
    }

    /// Translates a number that mentions no variable, and whose type may depend on its context.
    pub fn translate_literal(&mut self, value: impl ToTokens, span: Span) -> Translation {
        let (slot, tree) = self.add_slot(span, quote_spanned!(span=> describe_constant(#value)));
        Translation::new(quote_spanned!(span=> #slot.bind_value(#value)), tree)
    }

    /// Generates the statements that must precede both the translated code and the description.
    pub fn generate_declarations(&self) -> TokenStream {
        let Self { items, slots, .. } = self;
        quote! {
            #[allow(unused_imports)]
            use ::farside::__kernel::{ArrayMethods as _, Iterable as _, KernelIndex as _, KernelIndexMut as _};
            #(#items)*
            #(let #slots = ::farside::__kernel::TypeSlot::EMPTY;)*
        }
    }

    /// Generates an expression of the runtime's type `Function`.
    pub fn generate_description(&self, parameters: &[TokenStream], body: &TokenStream) -> TokenStream {
        let Self { local_count, externals, .. } = self;
        quote! {
            ::farside::__kernel::Function {
                parameters: const {
                    #[allow(unused_imports)]
                    use ::farside::__kernel::Pattern;
                    &[#(#parameters),*]
                },
                body: const {
                    #[allow(unused_imports)]
                    use ::farside::__kernel::{Builtin, Expression, Pattern};
                    &#body
                },
                local_count: #local_count,
                externals: ::std::vec![#(#externals),*],
            }
        }
    }
}

/// Generates the attribute that disables the lints which the generated code would trigger at the user's tokens.
pub fn generate_lint_exceptions() -> TokenStream {
    quote!(#[allow(unreachable_code, unused_braces, unused_parens, clippy::all, clippy::pedantic, clippy::nursery)])
}
