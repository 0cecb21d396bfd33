//! `#[farside::service]`: generates typed client stubs and a request dispatcher for a trait.
//!
//! `parse` reads and validates the trait, `hints` handles its performance hints, and `expand` generates the code.

mod expand;
mod hints;
mod parse;

use proc_macro2::TokenStream;

pub fn expand_attribute(arguments: TokenStream, item: TokenStream) -> syn::Result<TokenStream> {
    let service = parse::parse_service(arguments, syn::parse2(item)?)?;
    Ok(expand::expand_service(service))
}
