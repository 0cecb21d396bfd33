//! Translates macro invocations: assertions, panics, `matches!`, and the internal macros that `desugar` emits.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::parse::ParseStream;
use syn::punctuated::Punctuated;
use syn::spanned::Spanned;
use syn::{Error, Expr, Macro, Pat, RangeLimits, Token, parse_quote_spanned};

use super::expressions::is_literal;
use super::translator::{Translation, Translator, create_builtin_tree, get_context_name};

fn get_macro_name(invocation: &Macro) -> String {
    invocation.path.segments.last().map_or(String::new(), |segment| segment.ident.to_string())
}

pub fn is_panic(invocation: &Macro) -> bool {
    matches!(get_macro_name(invocation).as_str(), "panic" | "unreachable" | "todo" | "unimplemented")
}

/// Parses `expression, pattern`, with an optional guard.
fn parse_pattern_test(input: ParseStream) -> syn::Result<(Expr, Pat, TokenStream)> {
    let expression = input.parse()?;
    input.parse::<Token![,]>()?;
    let pattern = Pat::parse_multi_with_leading_vert(input)?;
    let guard = match input.parse::<Option<Token![if]>>()? {
        Some(if_token) => {
            let condition: Expr = input.parse()?;
            quote!(#if_token #condition)
        }
        None => quote!(),
    };
    input.parse::<Option<Token![,]>>()?;
    Ok((expression, pattern, guard))
}

/// Returns the message's format string for the tree, and the arguments of `format_args!` for the code.
fn split_message(format_arguments: &[Expr], default_message: String) -> (String, TokenStream) {
    match format_arguments {
        [Expr::Lit(syn::ExprLit { lit: syn::Lit::Str(text), .. }), ..] => {
            (text.value(), quote!(#(#format_arguments),*))
        }
        _ => (default_message.clone(), quote!("{}", #default_message)),
    }
}

/// Generates a statement that reports a failure if `has_failed`.
fn generate_check(has_failed: TokenStream, format_arguments: TokenStream, span: Span) -> TokenStream {
    let context = get_context_name();
    quote_spanned! {span=>
        if let ::core::option::Option::Some(__cell) = #context.record_check(#has_failed) {
            ::farside::__kernel::panic_at_cell(__cell, ::core::format_args!(#format_arguments));
        }
    }
}

impl Translator {
    pub fn translate_macro(&mut self, invocation: &Macro) -> syn::Result<Translation> {
        let span = invocation.path.span();
        let tokens = &invocation.tokens;
        let name = get_macro_name(invocation);
        let parse_arguments =
            || invocation.parse_body_with(Punctuated::<Expr, Token![,]>::parse_terminated).map(Vec::from_iter);
        match name.as_str() {
            _ if is_panic(invocation) => {
                let (message, format_arguments) = split_message(&parse_arguments()?, format!("`{name}!` was reached"));
                let check = generate_check(quote!(true), format_arguments, span);
                let code = quote_spanned!(span=> ({ #check ::farside::__kernel::Placeholder::PLACEHOLDER }));
                Ok(Translation::new(code, create_builtin_tree(quote!(Panic(#message)), &[] as &[Expr], span)))
            }
            "assert" | "assert_eq" | "assert_ne" => match (name.as_str(), &parse_arguments()?[..]) {
                ("assert", [condition, message @ ..]) => self.translate_assertion(condition, message, span),
                ("assert_eq", [left, right, message @ ..]) => {
                    self.translate_assertion(&parse_quote_spanned!(span=> (#left) == (#right)), message, span)
                }
                ("assert_ne", [left, right, message @ ..]) => {
                    self.translate_assertion(&parse_quote_spanned!(span=> (#left) != (#right)), message, span)
                }
                _ => Err(Error::new_spanned(invocation, "this assertion lacks an operand")),
            },
            "debug_assert" | "debug_assert_eq" | "debug_assert_ne" => {
                let assertion = syn::Ident::new(name.trim_start_matches("debug_"), span);
                let is_enabled = quote!(__farside_literal!(::core::cfg!(debug_assertions)));
                self.translate_expression(&parse_quote_spanned!(span=> if #is_enabled { #assertion!(#tokens); }))
            }
            "matches" => {
                let (value, pattern, guard) = invocation.parse_body_with(parse_pattern_test)?;
                self.translate_expression(
                    &parse_quote_spanned!(span=> match (#value) { #pattern #guard => true, _ => false }),
                )
            }
            "__farside_literal" => Ok(self.translate_literal(tokens, span)),
            "__farside_type_check" => Ok(Translation::new(quote!(({ #tokens })), Translation::create_unit().tree)),
            "__farside_apply" => {
                let arguments = parse_arguments()?;
                self.translate_application(&arguments[0], &arguments[1])
            }
            "__farside_test_pattern" => {
                let (value, pattern, _) = invocation.parse_body_with(parse_pattern_test)?;
                self.translate_pattern_test(&value, &pattern)
            }
            "print" | "println" | "eprint" | "eprintln" | "dbg" => {
                Err(Error::new(span, "a kernel cannot print: use `assert!` with a message, or a sweep's `probe`"))
            }
            "vec" => Err(Error::new(span, "a kernel cannot allocate: use an array")),
            _ => {
                Err(Error::new(span, "a kernel cannot expand this macro: use a closure, or a `#[farside::kernel_fn]`"))
            }
        }
    }

    fn translate_assertion(&mut self, condition: &Expr, message: &[Expr], span: Span) -> syn::Result<Translation> {
        let source_text = condition.span().source_text().filter(|text| text.len() > 1 && !text.starts_with("assert"));
        let condition_text = source_text.unwrap_or_else(|| condition.to_token_stream().to_string());
        let (message, format_arguments) = split_message(message, format!("assertion failed: {condition_text}"));
        let Translation { code, tree, .. } = self.translate_expression(condition)?;
        let check = generate_check(quote_spanned!(span=> !#code), format_arguments, span);
        Ok(Translation::new(quote!(({ #check })), create_builtin_tree(quote!(Assert(#message)), &[tree], span)))
    }

    /// Translates a test of `value` against `pattern`, which is a literal, a constant or a range.
    fn translate_pattern_test(&mut self, value: &Expr, pattern: &Pat) -> syn::Result<Translation> {
        let span = pattern.span();
        let Translation { code, tree: value_tree, .. } = self.translate_expression(value)?;
        let mut comparisons: Vec<(&str, Expr)> = Vec::new();
        if let Pat::Range(range) = pattern {
            let upper_operator = if matches!(range.limits, RangeLimits::Closed(_)) { "<=" } else { "<" };
            comparisons.extend(range.start.as_deref().map(|start| (">=", start.clone())));
            comparisons.extend(range.end.as_deref().map(|end| (upper_operator, end.clone())));
        } else {
            comparisons.push(("==", syn::parse2(pattern.to_token_stream())?));
        }
        let mut slots = Vec::new();
        let mut trees = Vec::new();
        for (operator, bound) in comparisons {
            let bound_tree = if is_literal(&bound) {
                let (slot, tree) = self.add_slot(span, quote_spanned!(span=> describe_constant(#bound)));
                slots.push(slot);
                tree
            } else {
                self.translate_expression(&bound)?.tree
            };
            trees.push(create_builtin_tree(quote!(Operator(#operator)), &[&value_tree, &bound_tree], span));
        }
        let tree =
            if trees.len() == 1 { trees.remove(0) } else { create_builtin_tree(quote!(Operator("&")), &trees, span) };
        let code = quote_spanned! {span=> ({
            #(#slots.bind_operand(&#code);)*
            #[allow(unreachable_patterns)]
            match #code { #pattern => true, _ => false }
        })};
        Ok(Translation::new(code, tree))
    }
}
