//! `#[kernel_fn]`, which keeps a function unchanged and adds a translated copy for kernels to call.
//!
//! The copy takes the `Context` and a tuple of the arguments. It returns the result, and a closure that describes it.
//! A free function's copy belongs to a struct of the same name, so that one `use` imports both.

use proc_macro2::{Ident, TokenStream, TokenTree};
use quote::{ToTokens, format_ident, quote};
use syn::ext::IdentExt;
use syn::{
    Block, Error, Expr, FnArg, ImplItem, Item, ReceiverKind, ReturnType, Signature, Type, Visibility, parse_quote,
};

use super::desugar::remove_early_returns;
use super::translator::{FunctionKind, Translator, generate_lint_exceptions, get_context_name};

/// Returns the name of the copy of an associated function. It explains the compiler's error if the copy is missing.
pub fn get_copy_name(name: &Ident) -> Ident {
    format_ident!("{}_marked_with_kernel_fn", name.unraw(), span = name.span())
}

/// The item is kept even if it has an error, so that its other uses compile.
pub fn expand_attribute(arguments: TokenStream, item: TokenStream) -> TokenStream {
    let copies = generate_copies(arguments, item.clone()).unwrap_or_else(Error::into_compile_error);
    // A function that only kernels call is otherwise unused.
    quote!(#[allow(dead_code)] #item #copies)
}

fn generate_copies(arguments: TokenStream, item: TokenStream) -> syn::Result<TokenStream> {
    if !arguments.is_empty() {
        return Err(Error::new_spanned(arguments, "`#[kernel_fn]` takes no arguments"));
    }
    match syn::parse2(item.clone())? {
        Item::Fn(syn::ItemFn { vis, sig, block, .. }) if sig.receiver().is_some() || mentions_self(item.clone()) => {
            generate_copy(&get_copy_name(&sig.ident), &vis, &sig, &block)
        }
        Item::Fn(syn::ItemFn { vis, sig, block, .. }) => {
            let name = &sig.ident;
            let copy = generate_copy(&format_ident!("call_in_kernel"), &vis, &sig, &block)?;
            Ok(quote! {
                #[doc(hidden)]
                #[allow(dead_code, non_camel_case_types)]
                #vis struct #name {}
                impl #name { #copy }
            })
        }
        Item::Impl(block) if block.trait_.is_none() => {
            let mut copies = Vec::new();
            for item in &block.items {
                if let ImplItem::Fn(syn::ImplItemFn { vis, sig, block, .. }) = item {
                    copies.push(generate_copy(&get_copy_name(&sig.ident), vis, sig, block)?);
                }
            }
            let (generics, _, where_clause) = block.generics.split_for_impl();
            let self_type = &block.self_ty;
            Ok(quote!(impl #generics #self_type #where_clause { #(#copies)* }))
        }
        _ => Err(Error::new_spanned(item, "`#[kernel_fn]` goes on a function, or on an `impl` block without a trait")),
    }
}

fn mentions_self(tokens: TokenStream) -> bool {
    tokens.into_iter().any(|token| match token {
        TokenTree::Ident(name) => name == "Self",
        TokenTree::Group(group) => mentions_self(group.stream()),
        _ => false,
    })
}

fn reject_mutable_parameter(parameter: &FnArg) -> syn::Result<()> {
    let is_mutable = match parameter {
        FnArg::Receiver(receiver) => matches!(receiver.kind, ReceiverKind::Reference(_, _, Some(_))),
        FnArg::Typed(parameter) => {
            matches!(&*parameter.ty, Type::Reference(reference) if reference.mutability.is_some())
        }
    };
    if is_mutable {
        return Err(Error::new_spanned(
            parameter,
            "a kernel function cannot take `&mut`: return the new value instead",
        ));
    }
    Ok(())
}

fn generate_copy(
    name: &Ident,
    visibility: &Visibility,
    signature: &Signature,
    block: &Block,
) -> syn::Result<TokenStream> {
    if signature.asyncness.is_some() || matches!(signature.safety, syn::Safety::Unsafe(_)) {
        return Err(Error::new_spanned(&signature.ident, "a kernel function cannot be `async` or `unsafe`"));
    }
    let mut translator = Translator::new(FunctionKind::Helper);
    let mut receiver_code = None;
    let mut pattern_codes = Vec::new();
    let mut pattern_trees = Vec::new();
    let mut types = Vec::new();
    for parameter in &signature.inputs {
        reject_mutable_parameter(parameter)?;
        match parameter {
            FnArg::Receiver(receiver) => {
                let index = translator.declare_local(&Ident::new("self", receiver.self_token.span));
                receiver_code = Some(quote!(#receiver,));
                pattern_trees.push(quote!(Pattern::Local(#index)));
            }
            FnArg::Typed(parameter) => {
                let pattern = translator.translate_pattern(&parameter.pat)?;
                pattern_codes.push(pattern.code);
                pattern_trees.push(pattern.tree);
                types.push(&parameter.ty);
            }
        }
    }
    let body: Expr = parse_quote!(#block);
    let body = translator.translate_expression(&remove_early_returns(&body))?;
    let body_code = &body.code;
    let declarations = translator.generate_declarations();
    let description = translator.generate_description(&pattern_trees, &body.tree);
    let lint_exceptions = generate_lint_exceptions();
    let context = get_context_name();
    let (generics, _, where_clause) = signature.generics.split_for_impl();
    let result_type = match &signature.output {
        ReturnType::Default => quote!(()),
        ReturnType::Type(_, result_type) => result_type.to_token_stream(),
    };
    // The original function already has the warnings about the user's own code.
    Ok(quote! {
        #[doc(hidden)]
        #[inline(always)]
        #[allow(unused, non_snake_case)]
        #lint_exceptions
        #visibility fn #name #generics(
            #receiver_code
            #context: &::farside::__kernel::Context,
            (#(#pattern_codes,)*): (#(#types,)*),
        ) -> (#result_type, impl ::core::ops::Fn() -> ::farside::__kernel::Function<'static> + ::core::marker::Copy)
        #where_clause
        {
            #declarations
            let __result = ::farside::__kernel::apply_closure(
                (),
                #[inline(always)]
                move |()| -> #result_type { #body_code },
            );
            (__result, move || #description)
        }
    })
}
