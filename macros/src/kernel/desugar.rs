//! Rewrites constructs of the kernel language in terms of `let`, `if` and `for`.
//!
//! The results may invoke these internal macros, which `assertions` translates:
//!
//! - `__farside_literal!(number)` is a constant whose type is inferred.
//! - `__farside_type_check!(statements)` is compiled unchanged, and is absent from the tree.
//! - `__farside_apply!(argument, closure)` calls a closure whose parameter type is inferred from the argument.
//! - `__farside_test_pattern!(value, pattern)` tests a literal, a constant or a range.

use proc_macro2::{Span, TokenStream};
use quote::{format_ident, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Block, Error, Expr, ExprMatch, ExprMethodCall, Pat, Stmt, parse_quote, parse_quote_spanned};

use super::expressions::remove_parentheses;
use super::translator::is_upper_case;

/// Returns `function` as a closure expression with `parameter_count` parameters.
pub fn wrap_in_closure(function: &Expr, parameter_count: usize) -> Expr {
    let function = remove_parentheses(function);
    if let Expr::Closure(_) = function {
        return function.clone();
    }
    let span = function.span();
    let names: Vec<_> = (0..parameter_count).map(|index| format_ident!("__parameter_{index}", span = span)).collect();
    parse_quote_spanned!(span=> |#(#names),*| #function(#(#names),*))
}

/// Generates a call of `function` with `arguments`, as a closure that takes one tuple.
fn generate_application(function: &Expr, arguments: &[TokenStream]) -> TokenStream {
    let Expr::Closure(closure) = wrap_in_closure(function, arguments.len()) else {
        unreachable!("it returns a closure")
    };
    let mut patterns = Vec::new();
    let mut types = Vec::new();
    for input in &closure.inputs {
        if let Pat::Type(syn::PatType { pat, ty, .. }) = input {
            patterns.push(quote!(#pat));
            types.push(quote!(#ty));
        } else {
            patterns.push(quote!(#input));
            types.push(quote!(_));
        }
    }
    let syn::ExprClosure { output, body, .. } = &closure;
    quote_spanned! {function.span()=>
        __farside_apply!((#(#arguments,)*), |(#(#patterns,)*): (#(#types,)*)| #output { #body })
    }
}

/// Rewrites a call that consumes an iterator as a `for` loop. Returns `None` for any other method.
pub fn desugar_consumer(call: &ExprMethodCall) -> Option<Expr> {
    let span = call.method.span();
    let accumulator = quote_spanned!(span=> __accumulator);
    let item = quote_spanned!(span=> __item);
    let create_identity = |name| quote_spanned!(span=> __farside_literal!(::farside::__kernel::Arithmetic::#name));
    let (initial_value, next_value) = match (call.method.to_string().as_str(), &Vec::from_iter(&call.args)[..]) {
        ("sum", []) => (create_identity(quote!(SUM_IDENTITY)), quote_spanned!(span=> #accumulator + #item)),
        ("product", []) => (create_identity(quote!(PRODUCT_IDENTITY)), quote_spanned!(span=> #accumulator * #item)),
        ("fold", [initial_value, function]) => {
            (quote!(#initial_value), generate_application(function, &[accumulator.clone(), item.clone()]))
        }
        ("any", [predicate]) => {
            let test = generate_application(predicate, std::slice::from_ref(&item));
            (quote!(false), quote!(#accumulator || #test))
        }
        ("all", [predicate]) => {
            let test = generate_application(predicate, std::slice::from_ref(&item));
            (quote!(true), quote!(#accumulator && #test))
        }
        _ => return None,
    };
    let result_type = call.turbofish.iter().filter_map(|turbofish| turbofish.args.first());
    let items = &call.receiver;
    Some(parse_quote_spanned! {span=> {
        let mut #accumulator #(: #result_type)* = #initial_value;
        for #item in (#items) {
            #accumulator = #next_value;
        }
        #accumulator
    }})
}

/// Rewrites an assignment to a tuple or an array of targets as one assignment for each.
pub fn desugar_destructuring_assignment(target: &Expr, value: &Expr) -> Option<Expr> {
    let span = target.span();
    let (targets, is_tuple) = match remove_parentheses(target) {
        Expr::Tuple(tuple) => (&tuple.elems, true),
        Expr::Array(array) => (&array.elems, false),
        Expr::Infer(_) => return Some(parse_quote_spanned!(span=> { let _ = #value; })),
        _ => return None,
    };
    let names: Vec<_> = (0..targets.len()).map(|index| format_ident!("__value_{index}", span = span)).collect();
    let pattern = if is_tuple { quote!((#(#names,)*)) } else { quote!([#(#names),*]) };
    let targets = targets.iter();
    Some(parse_quote_spanned!(span=> { let #pattern = #value; #(#targets = #names;)* }))
}

/// Returns the condition that `value` matches `pattern`, and appends a `let` for each of its variables to `bindings`.
fn desugar_pattern(value: TokenStream, pattern: &Pat, bindings: &mut Vec<TokenStream>) -> syn::Result<TokenStream> {
    let span = pattern.span();
    let mut conditions = Vec::new();
    match pattern {
        Pat::Wild(_) => {}
        Pat::Ident(binding) if is_upper_case(&binding.ident) => {
            conditions.push(quote_spanned!(span=> __farside_test_pattern!(#value, #pattern)));
        }
        Pat::Lit(_) | Pat::Path(_) | Pat::Range(_) => {
            conditions.push(quote_spanned!(span=> __farside_test_pattern!(#value, #pattern)));
        }
        Pat::Ident(syn::PatIdent { by_ref: None, mutability, ident, subpat, .. }) => {
            bindings
                .push(quote_spanned!(span=> let #mutability #ident = #value; __farside_type_check!(let _ = #ident;);));
            if let Some((_, inner)) = subpat {
                conditions.push(desugar_pattern(value, inner, bindings)?);
            }
        }
        Pat::Paren(inner) => conditions.push(desugar_pattern(value, &inner.pat, bindings)?),
        Pat::Reference(reference) => conditions.push(desugar_pattern(quote!((*#value)), &reference.pat, bindings)?),
        Pat::Guard(guarded) => {
            let binding_count = bindings.len();
            let condition = desugar_pattern(value, &guarded.pat, bindings)?;
            let (guard_bindings, guard) = (&bindings[binding_count..], &guarded.guard);
            conditions.push(quote!((#condition && { #(#guard_bindings)* #guard })));
        }
        Pat::Or(alternatives) => {
            let mut alternative_bindings = Vec::new();
            let cases =
                alternatives.cases.iter().map(|case| desugar_pattern(value.clone(), case, &mut alternative_bindings));
            let cases = cases.collect::<syn::Result<Vec<_>>>()?;
            if !alternative_bindings.is_empty() {
                let message = "in a kernel, alternatives cannot bind variables: write an arm for each alternative";
                return Err(Error::new_spanned(pattern, message));
            }
            conditions.push(quote!((#(#cases)|*)));
        }
        Pat::Tuple(tuple) => {
            for (index, item) in tuple.elems.iter().enumerate() {
                let index = syn::Index::from(index);
                conditions.push(desugar_pattern(quote!((#value.#index)), item, bindings)?);
            }
        }
        Pat::Slice(array) => {
            for (index, item) in array.elems.iter().enumerate() {
                conditions.push(desugar_pattern(quote!(#value[#index]), item, bindings)?);
            }
        }
        _ => {
            let message = "a kernel matches numbers, ranges, constants, variants without fields, and tuples and arrays \
                           that list every item";
            return Err(Error::new_spanned(pattern, message));
        }
    }
    Ok(if conditions.is_empty() { quote!(true) } else { quote!((#(#conditions)&*)) })
}

/// Rewrites `match` as a chain of `if`s, because a jump table does not vectorise.
pub fn desugar_match(selection: &ExprMatch) -> syn::Result<Expr> {
    let span = selection.match_token.span;
    let value = quote_spanned!(span=> (*__scrutinee));
    let mut chain = None;
    let mut checked_arms = Vec::new();
    for arm in selection.arms.iter().rev() {
        let mut bindings = Vec::new();
        let condition = desugar_pattern(value.clone(), &arm.pat, &mut bindings)?;
        let body = &arm.body;
        let branch = quote!({ #(#bindings)* #body });
        // The patterns are exhaustive, so the last arm needs no test.
        chain = Some(match chain {
            Some(else_branch) => quote_spanned!(span=> if #condition #branch else #else_branch),
            None => branch,
        });
        checked_arms.push(match &arm.pat {
            Pat::Guard(syn::PatGuard { pat, .. }) => quote!(#pat if false => {}),
            pattern => quote!(#pattern => {}),
        });
    }
    checked_arms.reverse();
    let scrutinee = &selection.expr;
    Ok(parse_quote_spanned! {span=> {
        let __scrutinee = &(#scrutinee);
        __farside_type_check!(#[allow(unused)] match #value { #(#checked_arms)* });
        #chain
    }})
}

/// Whether `statement` is an `if` without `else` that ends in `return`.
fn is_guard_clause(statement: &Stmt) -> bool {
    let Stmt::Expr(Expr::If(guard), _) = statement else { return false };
    guard.else_branch.is_none() && matches!(guard.then_branch.stmts.last(), Some(Stmt::Expr(Expr::Return(_), _)))
}

/// Rewrites the `return`s of a function's `body` as values where it can, so that its branches have no side effect.
/// `if a { return b; } c` becomes `if a { b } else { c }`.
pub fn remove_early_returns(body: &Expr) -> Expr {
    let mut body = remove_parentheses(body).clone();
    match &mut body {
        Expr::Return(syn::ExprReturn { expr: Some(value), .. }) => return remove_early_returns(value),
        Expr::Block(block) => remove_block_returns(&mut block.block),
        Expr::If(syn::ExprIf { then_branch, else_branch: Some((_, else_branch)), .. }) => {
            remove_block_returns(then_branch);
            **else_branch = remove_early_returns(else_branch);
        }
        _ => {}
    }
    body
}

fn remove_block_returns(block: &mut Block) {
    if let Some(index) = block.stmts.iter().position(is_guard_clause) {
        let remaining_statements = block.stmts.split_off(index + 1);
        if let Some(Stmt::Expr(Expr::If(guard), semicolon)) = block.stmts.last_mut() {
            guard.else_branch =
                Some((syn::Token![else](Span::call_site()), parse_quote!({ #(#remaining_statements)* })));
            *semicolon = None;
        }
    }
    if let Some(Stmt::Expr(tail, semicolon)) = block.stmts.last_mut()
        && (semicolon.is_none() || matches!(tail, Expr::Return(_)))
    {
        *tail = remove_early_returns(tail);
        *semicolon = None;
    }
}
