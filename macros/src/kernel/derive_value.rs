//! `#[derive(KernelValue)]`, for a struct or for an enum without fields.

use proc_macro2::TokenStream;
use quote::quote;
use syn::{Data, DataEnum, DeriveInput, Error, Fields, parse_quote};

pub fn expand_derive(mut input: DeriveInput) -> syn::Result<TokenStream> {
    for parameter in input.generics.type_params_mut() {
        parameter.bounds.push(parse_quote!(::farside::KernelValue));
    }
    let name = &input.ident;
    let (generics, type_arguments, where_clause) = input.generics.split_for_impl();
    let (external_value, other_impls) = match &input.data {
        Data::Struct(data) => expand_struct(&input, &data.fields),
        Data::Enum(data) if !data.variants.is_empty() => expand_enum(&input, data)?,
        _ => return Err(Error::new(name.span(), "a `KernelValue` is a struct, or an enum with at least one variant")),
    };
    Ok(quote! {
        impl #generics ::farside::KernelValue for #name #type_arguments #where_clause {
            fn to_external_value(&self) -> ::farside::__kernel::ExternalValue<'_> {
                #external_value
            }
        }
        impl #generics ::farside::__kernel::MethodReceiver for #name #type_arguments #where_clause {}
        #other_impls
    })
}

/// Returns the body of `to_external_value`, and the implementations of other traits. So does `expand_enum`.
fn expand_struct(input: &DeriveInput, fields: &Fields) -> (TokenStream, TokenStream) {
    let members: Vec<_> = fields.members().collect();
    let names = members.iter().map(|member| quote!(#member).to_string());
    let external_value = quote! {
        ::farside::__kernel::ExternalValue::Struct(::std::vec![
            #((#names, ::farside::KernelValue::to_external_value(&self.#members))),*
        ])
    };
    // With the unused lifetime, a bound that does not hold disables the implementation, and is no error.
    let mut generics = input.generics.clone();
    for field in fields {
        let field_type = &field.ty;
        let bound = parse_quote!(for<'__unused> #field_type: ::farside::__kernel::Placeholder);
        generics.make_where_clause().predicates.push(bound);
    }
    let (generics, type_arguments, where_clause) = generics.split_for_impl();
    let name = &input.ident;
    let other_impls = quote! {
        impl #generics ::farside::__kernel::Placeholder for #name #type_arguments #where_clause {
            const PLACEHOLDER: Self = Self { #(#members: ::farside::__kernel::Placeholder::PLACEHOLDER),* };
        }
    };
    (external_value, other_impls)
}

fn expand_enum(input: &DeriveInput, data: &DataEnum) -> syn::Result<(TokenStream, TokenStream)> {
    if let Some(variant) = data.variants.iter().find(|variant| !matches!(variant.fields, Fields::Unit)) {
        let message = "the variants of a `KernelValue` cannot have fields: put those in a struct beside the enum";
        return Err(Error::new_spanned(variant, message));
    }
    let variants: Vec<_> = data.variants.iter().map(|variant| &variant.ident).collect();
    let indices = 0..variants.len();
    let external_value = quote! {
        match self {
            #(Self::#variants => ::farside::KernelValue::to_external_value(&#indices)),*
        }
    };
    let name = &input.ident;
    let first_variant = variants[0];
    let other_impls = quote! {
        impl ::farside::__kernel::Placeholder for #name {
            const PLACEHOLDER: Self = Self::#first_variant;
        }
        impl ::farside::__kernel::Equality for #name {
            #[inline(always)]
            fn is_equal(&self, other: &Self) -> bool {
                ::core::mem::discriminant(self) == ::core::mem::discriminant(other)
            }
        }
    };
    Ok((external_value, other_impls))
}
