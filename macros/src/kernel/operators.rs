//! Translates unary and binary operators, and casts.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{BinOp, Expr, ExprBinary, ExprCast, ExprUnary, UnOp, parse_quote_spanned};

use super::expressions::is_literal;
use super::translator::{Translation, Translator, create_builtin_tree, get_context_name};

/// Returns the runtime's replacement for an operator that can panic.
fn find_replacement(operator: &BinOp) -> Option<&'static str> {
    match operator {
        BinOp::Add(_) => Some("add"),
        BinOp::Sub(_) => Some("subtract"),
        BinOp::Mul(_) => Some("multiply"),
        BinOp::Div(_) => Some("divide"),
        BinOp::Rem(_) => Some("remainder"),
        BinOp::Shl(_) => Some("shift_left"),
        BinOp::Shr(_) => Some("shift_right"),
        _ => None,
    }
}

/// Returns the operator of a compound assignment, such as `+` for `+=`.
fn find_compound_operator(operator: &BinOp) -> Option<BinOp> {
    let is_comparison = matches!(operator, BinOp::Eq(_) | BinOp::Ne(_) | BinOp::Le(_) | BinOp::Ge(_));
    let text = operator.to_token_stream().to_string();
    let tokens: TokenStream = text.strip_suffix('=').filter(|_| !is_comparison)?.parse().ok()?;
    let respanned_tokens = tokens.into_iter().map(|mut token| {
        token.set_span(operator.span());
        token
    });
    syn::parse2(respanned_tokens.collect()).ok()
}

/// Generates a call of the runtime's function `name` on `operands`. `generate_original` writes the user's operation on
/// the operands' names. It never runs, but gives the types that the operation would have without the macro.
pub fn generate_replacement_call(
    name: &str,
    operands: &[TokenStream],
    span: Span,
    generate_original: impl FnOnce(&[syn::Ident]) -> TokenStream,
) -> TokenStream {
    let names: Vec<_> = (0..operands.len()).map(|index| format_ident!("__operand_{index}", span = span)).collect();
    let original = generate_original(&names);
    let function = format_ident!("{name}", span = span);
    let context = get_context_name();
    quote_spanned! {span=> ({
        let (#(#names,)*) = (#(#operands,)*);
        if false { #original } else { ::farside::__kernel::#function(#context, #(#names),*) }
    })}
}

/// Generates `code`, which then compiles only if it is a number or a `bool`.
pub fn generate_operand_check(code: &TokenStream, span: Span) -> TokenStream {
    quote_spanned!(span=> ::farside::__kernel::check_operand(#code))
}

impl Translator {
    pub fn translate_unary(&mut self, unary: &ExprUnary) -> syn::Result<Translation> {
        let span = unary.op.span();
        let Translation { code, tree, .. } = self.translate_expression(&unary.expr)?;
        let (code, name) = match unary.op {
            UnOp::Deref(_) => {
                return Ok(Translation::new(quote_spanned!(span=> (*#code)), quote!(Expression::Dereference(&#tree))));
            }
            UnOp::Neg(_) => {
                (generate_replacement_call("negate", &[code], span, |names| quote_spanned!(span=> #(-#names)*)), "-")
            }
            _ => {
                let operand = generate_operand_check(&code, span);
                (quote_spanned!(span=> (!#operand)), "!")
            }
        };
        Ok(Translation::new(code, create_builtin_tree(quote!(Operator(#name)), &[tree], span)))
    }

    pub fn translate_binary(&mut self, binary: &ExprBinary) -> syn::Result<Translation> {
        let ExprBinary { left, op, right, .. } = binary;
        let span = op.span();
        let desugared: Option<Expr> = match op {
            BinOp::And(_) => Some(parse_quote_spanned!(span=> if (#left) { #right } else { false })),
            BinOp::Or(_) => Some(parse_quote_spanned!(span=> if (#left) { true } else { #right })),
            _ => find_compound_operator(op).map(
                |operator| parse_quote_spanned!(span=> { let __right = #right; #left = (#left) #operator __right; }),
            ),
        };
        if let Some(expression) = desugared {
            return self.translate_expression(&expression);
        }

        let (codes, trees) = self.translate_list([&**left, &**right])?;
        let code = if let Some(name) = find_replacement(op) {
            generate_replacement_call(name, &codes, span, |names| {
                let [left, right] = [&names[0], &names[1]];
                quote!(#left #op #right)
            })
        } else if matches!(op, BinOp::Eq(_) | BinOp::Ne(_)) {
            let expected_equality = matches!(op, BinOp::Eq(_));
            quote_spanned! {span=> (match (#(&#codes),*) {
                (__left, __right) if false => *__left #op *__right,
                (__left, __right) => ::farside::__kernel::Equality::is_equal(__left, __right) == #expected_equality,
            })}
        } else {
            let [left, right] = [&codes[0], &codes[1]].map(|code| generate_operand_check(code, span));
            quote_spanned!(span=> (#left #op #right))
        };
        let name = op.to_token_stream().to_string();
        Ok(Translation::new(code, create_builtin_tree(quote!(Operator(#name)), &trees, span)))
    }

    pub fn translate_cast(&mut self, cast: &ExprCast) -> syn::Result<Translation> {
        // A literal takes its type from the cast.
        if is_literal(&cast.expr) {
            return Ok(self.translate_literal(cast, cast.span()));
        }
        let ExprCast { as_token, ty, .. } = cast;
        self.translate_conversion(&cast.expr, as_token.span, |operand| quote!(#operand #as_token #ty))
    }

    /// Translates a conversion between numbers, which `generate_code` writes for the code of `operand`.
    pub fn translate_conversion(
        &mut self,
        operand: &Expr,
        span: Span,
        generate_code: impl FnOnce(TokenStream) -> TokenStream,
    ) -> syn::Result<Translation> {
        let Translation { code, tree, .. } = self.translate_expression(operand)?;
        let conversion = generate_code(generate_operand_check(&code, span));
        let (slot, result_type) = self.add_slot(span, quote_spanned!(span=> describe_type()));
        let tree = create_builtin_tree(quote!(Cast), &[tree, result_type], span);
        Ok(Translation::new(quote_spanned!(span=> #slot.bind_value(#conversion)), tree))
    }
}
