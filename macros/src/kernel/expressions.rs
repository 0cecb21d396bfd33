//! Dispatches on the kind of an expression, and translates variables, aggregates and assignments.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Error, Expr, ExprField, ExprIndex, ExprPath, ExprStruct, Lit, UnOp};

use super::desugar::{desugar_destructuring_assignment, desugar_match};
use super::translator::{
    FunctionKind, Translation, Translator, create_builtin_tree, format_location, get_capture_name, get_context_name,
    is_constant_name, split_translations,
};

pub fn remove_parentheses(expression: &Expr) -> &Expr {
    match expression {
        Expr::Paren(inner) => remove_parentheses(&inner.expr),
        Expr::Group(inner) => remove_parentheses(&inner.expr),
        _ => expression,
    }
}

/// Whether `expression` is a number or a `bool` literal, possibly negated.
pub fn is_literal(expression: &Expr) -> bool {
    match remove_parentheses(expression) {
        Expr::Lit(literal) => matches!(literal.lit, Lit::Int(_) | Lit::Float(_) | Lit::Bool(_) | Lit::Byte(_)),
        Expr::Unary(unary) => matches!(unary.op, UnOp::Neg(_)) && is_literal(&unary.expr),
        _ => false,
    }
}

/// Whether `expression` is a literal, or an array or a tuple of such expressions.
fn is_literal_aggregate(expression: &Expr) -> bool {
    match remove_parentheses(expression) {
        Expr::Array(syn::ExprArray { elems, .. }) | Expr::Tuple(syn::ExprTuple { elems, .. }) => {
            elems.iter().all(is_literal_aggregate)
        }
        other => is_literal(other),
    }
}

fn explain_unsupported(expression: &Expr) -> Error {
    let message = match expression {
        Expr::While(syn::ExprWhile { while_token: syn::token::While { span }, .. })
        | Expr::Loop(syn::ExprLoop { loop_token: syn::token::Loop { span }, .. }) => {
            let message =
                "a kernel's loops need a maximum count: write `for _ in 0..MAX_COUNT`, and leave it with `break`";
            return Error::new(*span, message);
        }
        Expr::Lit(_) => "a kernel's literals are numbers, `true` and `false`",
        Expr::Let(_) => "a kernel has no `if let`: compare the value, or use `match`",
        Expr::Try(_) => "a kernel cannot return an error: use `assert!`, which reports the cell's position",
        Expr::Unsafe(_) => "a kernel cannot contain `unsafe`: use a plain closure, which runs any Rust on the host",
        Expr::Const(_) => "a kernel has no `const` blocks: declare a `const` item",
        Expr::Reference(_) => "a kernel has `&mut` only after `in`, as in `for x in &mut array`: assign the new value",
        _ => "a kernel cannot contain this expression: use a plain closure, which runs any Rust on the host",
    };
    Error::new_spanned(expression, message)
}

impl Translator {
    pub fn translate_expression(&mut self, expression: &Expr) -> syn::Result<Translation> {
        let expression = remove_parentheses(expression);
        let span = expression.span();
        match expression {
            _ if is_literal(expression) => Ok(self.translate_literal(expression, span)),
            _ if self.is_capture(expression) => Ok(self.translate_capture(expression)),
            Expr::Path(path) => Ok(self.translate_path(path)),
            Expr::Array(array) => {
                let (codes, trees) = self.translate_list(&array.elems)?;
                Ok(Translation::new(quote_spanned!(span=> [#(#codes),*]), quote!(Expression::List(&[#(#trees),*]))))
            }
            Expr::Tuple(tuple) => {
                let (codes, trees) = self.translate_list(&tuple.elems)?;
                Ok(Translation::new(quote_spanned!(span=> (#(#codes,)*)), quote!(Expression::List(&[#(#trees),*]))))
            }
            Expr::Repeat(syn::ExprRepeat { expr, len, .. }) => {
                let Translation { code, tree, .. } = self.translate_expression(expr)?;
                let (slot, length) = self.add_slot(span, quote!(describe_length()));
                let tree = create_builtin_tree(quote!(Repeat), &[tree, length], span);
                Ok(Translation::new(quote_spanned!(span=> #slot.bind_length([#code; #len])), tree))
            }
            Expr::Struct(literal) => self.translate_struct(literal),
            Expr::Field(field) => {
                let base = self.translate_expression(&field.base)?;
                Ok(translate_field(base, field))
            }
            Expr::Index(index) => {
                let base = self.translate_expression(&index.expr)?;
                self.translate_index(base, index, quote_spanned!(span=> index_in_kernel))
            }
            Expr::Reference(reference) if reference.mutability.is_none() => {
                let Translation { code, tree, .. } = self.translate_expression(&reference.expr)?;
                if is_literal_aggregate(&reference.expr) {
                    // Only the original is promoted to a constant. The unreachable copy gives the slots their types.
                    let code = quote_spanned!(span=> (if false { loop {}; &#code } else { #reference }));
                    return Ok(Translation::new(code, tree));
                }
                Ok(Translation::new(quote_spanned!(span=> (&#code)), tree))
            }
            Expr::Assign(assignment) => self.translate_assignment(&assignment.left, &assignment.right),
            Expr::Unary(unary) => self.translate_unary(unary),
            Expr::Binary(binary) => self.translate_binary(binary),
            Expr::Cast(cast) => self.translate_cast(cast),
            Expr::Block(block) if block.label.is_none() => self.translate_block(&block.block),
            Expr::If(conditional) => self.translate_if(conditional),
            Expr::Match(selection) => self.translate_expression(&desugar_match(selection)?),
            Expr::ForLoop(for_loop) => self.translate_for_loop(for_loop),
            Expr::Break(_) | Expr::Continue(_) => self.translate_loop_exit(expression),
            Expr::Return(exit) => self.translate_return(exit),
            Expr::Closure(closure) => self.translate_closure(closure),
            Expr::Call(call) => self.translate_call(call),
            Expr::MethodCall(call) => self.translate_method_call(call),
            Expr::Range(range) => self.translate_range(range),
            Expr::Macro(invocation) => self.translate_macro(&invocation.mac),
            _ => Err(explain_unsupported(expression)),
        }
    }

    /// Returns the code and the tree of each expression.
    pub fn translate_list<'a>(
        &mut self,
        expressions: impl IntoIterator<Item = &'a Expr>,
    ) -> syn::Result<(Vec<TokenStream>, Vec<TokenStream>)> {
        let translations = expressions.into_iter().map(|expression| self.translate_expression(expression));
        Ok(split_translations(translations.collect::<syn::Result<_>>()?))
    }

    /// Whether `expression` is a variable from outside a kernel, or a field of one.
    fn is_capture(&self, expression: &Expr) -> bool {
        match remove_parentheses(expression) {
            Expr::Field(field) => self.is_capture(&field.base),
            Expr::Path(path) if self.kind != FunctionKind::Helper && self.find_binding(path).is_none() => {
                path.path.get_ident().is_some_and(|name| !is_constant_name(name))
            }
            _ => false,
        }
    }

    fn translate_capture(&mut self, variable: &Expr) -> Translation {
        let span = variable.span();
        let tokens = variable.to_token_stream();
        let is_moved = self.kind == FunctionKind::MoveKernel;
        let generate_code = |external_index: usize| {
            let mut name = get_capture_name(external_index);
            name.set_span(name.span().located_at(span));
            if is_moved { tokens.clone() } else { quote_spanned!(span=> (*#name)) }
        };
        let known_capture = self.captures.iter().find(|(other, _)| other.to_string() == tokens.to_string());
        let index = match known_capture {
            Some(&(_, index)) => index,
            None => {
                let code = generate_code(self.count_externals());
                let index = self.add_external(quote_spanned!(span=> ::farside::__kernel::describe_capture(&#code)));
                self.captures.push((tokens.clone(), index));
                index
            }
        };
        Translation::new(generate_code(index), quote!(Expression::External(#index)))
    }

    pub fn translate_path(&mut self, path: &ExprPath) -> Translation {
        let Some(binding) = self.find_binding(path).cloned() else {
            // The `const` block rejects a variable with an upper-case name, whose value a cached graph would keep.
            let description = quote_spanned!(path.span()=> ::farside::__kernel::describe_constant(const { &#path }));
            let index = self.add_external(description);
            return Translation::new(quote!(#path), quote!(Expression::External(#index)));
        };
        self.effects.reads_varying_value |= binding.is_varying;
        let index = binding.index;
        Translation { code: quote!(#path), tree: quote!(Expression::Local(#index)), iterator: binding.iterator }
    }

    fn translate_struct(&mut self, literal: &ExprStruct) -> syn::Result<Translation> {
        let members: Vec<_> = literal.fields.iter().map(|field| &field.member).collect();
        let names = members.iter().map(|member| quote!(#member).to_string());
        let (codes, trees) = self.translate_list(literal.fields.iter().map(|field| &field.expr))?;
        let (base_code, base_tree) = match &literal.rest {
            Some(base) => {
                let Translation { code, tree, .. } = self.translate_expression(base)?;
                (quote!(..#code), quote!(::core::option::Option::Some(&#tree)))
            }
            None => (quote!(), quote!(::core::option::Option::None)),
        };
        let path = &literal.path;
        Ok(Translation::new(
            quote_spanned!(literal.span()=> (#path { #(#members: #codes,)* #base_code })),
            quote!(Expression::Struct(&[#((#names, #trees)),*], #base_tree)),
        ))
    }

    fn translate_index(
        &mut self,
        base: Translation,
        index: &ExprIndex,
        method: TokenStream,
    ) -> syn::Result<Translation> {
        if let Expr::Range(range) = remove_parentheses(&index.index) {
            return Err(Error::new_spanned(
                range,
                "a kernel cannot index by a range: use `iter()` with `skip` and `take`",
            ));
        }
        let Translation { code: base_code, tree: base_tree, .. } = base;
        let Translation { code, tree, .. } = self.translate_expression(&index.index)?;
        let context = get_context_name();
        let location = format_location(index.span());
        Ok(Translation::new(
            quote_spanned!(index.span()=> (*#base_code.#method(#context, #code))),
            quote!(Expression::Index(&#base_tree, &#tree, #location)),
        ))
    }

    fn translate_assignment(&mut self, target: &Expr, value: &Expr) -> syn::Result<Translation> {
        if let Some(assignments) = desugar_destructuring_assignment(target, value) {
            return self.translate_expression(&assignments);
        }
        let Translation { code: value_code, tree: value_tree, .. } = self.translate_expression(value)?;
        let (Translation { code, tree, .. }, _) = self.translate_assignment_target(target)?;
        Ok(Translation::new(
            quote_spanned!(target.span()=> { #code = #value_code; }),
            quote!(Expression::Assign(&#tree, &#value_tree)),
        ))
    }

    /// Also returns the index of the variable that contains `target`.
    pub fn translate_assignment_target(&mut self, target: &Expr) -> syn::Result<(Translation, usize)> {
        match remove_parentheses(target) {
            Expr::Path(path) if let Some(binding) = self.find_binding(path) => {
                // The variable may be a reference into an array that an enclosing loop has borrowed.
                let local = binding.index.min(self.borrowed_local.unwrap_or(usize::MAX));
                self.effects.record_assignment(local);
                Ok((self.translate_path(path), local))
            }
            Expr::Field(field) => {
                let (base, local) = self.translate_assignment_target(&field.base)?;
                Ok((translate_field(base, field), local))
            }
            Expr::Index(index) => {
                let (base, local) = self.translate_assignment_target(&index.expr)?;
                Ok((self.translate_index(base, index, quote_spanned!(index.span()=> index_mut_in_kernel))?, local))
            }
            Expr::Unary(syn::ExprUnary { op: UnOp::Deref(_), expr, .. }) => {
                let (Translation { code, tree, .. }, local) = self.translate_assignment_target(expr)?;
                Ok((Translation::new(quote!((*#code)), quote!(Expression::Dereference(&#tree))), local))
            }
            _ => Err(Error::new_spanned(
                target,
                "a kernel can assign only to its own variables: return the value, or use a sweep's `reduce` or `probe`",
            )),
        }
    }
}

fn translate_field(base: Translation, field: &ExprField) -> Translation {
    let Translation { code, tree, .. } = base;
    let member = &field.member;
    let name = quote!(#member).to_string();
    Translation::new(quote!((#code).#member), quote!(Expression::Field(&#tree, #name)))
}
