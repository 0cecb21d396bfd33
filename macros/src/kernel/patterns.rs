//! Translates the irrefutable patterns of `let`, `for` and parameters. `desugar` handles those of `match`.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::punctuated::Punctuated;
use syn::{Error, Pat, Token};

use super::translator::{Translation, Translator};

impl Translator {
    /// Declares the variables of `pattern`, whose code is unchanged.
    pub fn translate_pattern(&mut self, pattern: &Pat) -> syn::Result<Translation> {
        Ok(Translation::new(pattern.to_token_stream(), self.create_pattern_tree(pattern)?))
    }

    fn create_pattern_tree(&mut self, pattern: &Pat) -> syn::Result<TokenStream> {
        match pattern {
            Pat::Wild(_) => Ok(quote!(Pattern::Wildcard)),
            Pat::Ident(binding) if binding.subpat.is_none() && binding.by_ref.is_none() => {
                let index = self.declare_local(&binding.ident);
                Ok(quote!(Pattern::Local(#index)))
            }
            Pat::Type(typed) => self.create_pattern_tree(&typed.pat),
            Pat::Paren(inner) => self.create_pattern_tree(&inner.pat),
            Pat::Reference(reference) => self.create_pattern_tree(&reference.pat),
            Pat::Tuple(tuple) => self.create_list_tree(&tuple.elems),
            Pat::TupleStruct(tuple) => self.create_list_tree(&tuple.elems),
            Pat::Slice(array) => self.create_list_tree(&array.elems),
            Pat::Struct(structure) => {
                let mut fields = Vec::new();
                for field in &structure.fields {
                    let name = field.member.to_token_stream().to_string();
                    let tree = self.create_pattern_tree(&field.pat)?;
                    fields.push(quote!((#name, #tree)));
                }
                Ok(quote!(Pattern::Struct(&[#(#fields),*])))
            }
            _ => Err(Error::new_spanned(
                pattern,
                "a kernel cannot bind this pattern: use names, `_` and `..` in tuples, arrays and structs",
            )),
        }
    }

    fn create_list_tree(&mut self, items: &Punctuated<Pat, Token![,]>) -> syn::Result<TokenStream> {
        let mut leading_trees = Vec::new();
        let mut trailing_trees = Vec::new();
        let mut is_after_rest = false;
        for item in items {
            match item {
                Pat::Rest(_) => is_after_rest = true,
                _ if is_after_rest => trailing_trees.push(self.create_pattern_tree(item)?),
                _ => leading_trees.push(self.create_pattern_tree(item)?),
            }
        }
        Ok(quote!(Pattern::List(&[#(#leading_trees),*], &[#(#trailing_trees),*])))
    }
}
