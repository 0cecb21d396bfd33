//! `#[farside::main]` and `#[farside::test]`, which wrap a function in an entry point that runs it on every rank.

use proc_macro2::{Span, TokenStream};
use quote::quote;
use syn::parse::Parser;
use syn::{Error, Expr, ItemFn};

fn parse_rank_function(item: TokenStream) -> syn::Result<ItemFn> {
    let function: ItemFn = syn::parse2(item)?;
    let signature = &function.sig;
    if signature.inputs.len() != 1 || signature.asyncness.is_some() || !signature.generics.params.is_empty() {
        let message = format!("expected `fn {}(rank: &Rank)`, neither async nor generic", signature.ident);
        return Err(Error::new_spanned(signature, message));
    }
    Ok(function)
}

pub fn expand_main(arguments: TokenStream, item: TokenStream) -> syn::Result<TokenStream> {
    if !arguments.is_empty() {
        return Err(Error::new_spanned(
            arguments,
            "`farside::main` takes no arguments: the launcher or FARSIDE_RANKS sets the rank count",
        ));
    }
    let ItemFn { attrs, vis, sig, block, .. } = parse_rank_function(item)?;
    let name = &sig.ident;
    Ok(quote! {
        #(#attrs)*
        #vis fn #name() -> ::std::process::ExitCode {
            #sig #block
            ::farside::start(#name)
        }
    })
}

pub fn expand_test(arguments: TokenStream, item: TokenStream) -> syn::Result<TokenStream> {
    const USAGE: &str = "expected `#[farside::test(ranks = N)]`";
    let mut rank_count: Option<Expr> = None;
    let parser = syn::meta::parser(|meta| {
        if !meta.path.is_ident("ranks") || rank_count.is_some() {
            return Err(meta.error(USAGE));
        }
        rank_count = Some(meta.value()?.parse()?);
        Ok(())
    });
    parser.parse2(arguments)?;
    let rank_count = rank_count.ok_or_else(|| Error::new(Span::call_site(), USAGE))?;
    let ItemFn { attrs, vis, sig, block, .. } = parse_rank_function(item)?;
    let name = &sig.ident;
    Ok(quote! {
        #[::core::prelude::v1::test]
        #(#attrs)*
        #vis fn #name() {
            #sig #block
            ::farside::__test(::core::concat!(::core::module_path!(), "::", ::core::stringify!(#name)), #rank_count, #name)
        }
    })
}
