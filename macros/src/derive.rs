//! `#[derive(Shared)]`: verifies that a struct is plain data, and generates an accessor for each of its fields.

use proc_macro2::TokenStream;
use quote::{format_ident, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Data, DeriveInput, Error, Field, Fields, Ident, Member, Type, parse_quote, parse_quote_spanned};

/// A struct that has passed `validate_struct`.
pub struct SharedStruct {
    input: DeriveInput,
    fields: Fields,
}

/// Reports the errors that are visible in the source text. The expansion makes the compiler check the rest.
pub fn validate_struct(input: DeriveInput) -> syn::Result<SharedStruct> {
    let Data::Struct(data) = &input.data else {
        return Err(Error::new(
            input.ident.span(),
            "only a struct can be `Shared`, because every bit pattern must be a valid value",
        ));
    };
    validate_repr(&input)?;
    for field in &data.fields {
        validate_field_type(&field.ty)?;
    }
    Ok(SharedStruct { fields: data.fields.clone(), input })
}

fn validate_repr(input: &DeriveInput) -> syn::Result<()> {
    let mut has_fixed_layout = false;
    for attribute in input.attrs.iter().filter(|attribute| attribute.path().is_ident("repr")) {
        attribute.parse_nested_meta(|meta| {
            let representation = meta.path.require_ident()?.unraw();
            if representation == "packed" {
                return Err(meta.error("a `Shared` struct cannot be packed, because its fields must be aligned"));
            }
            has_fixed_layout |= representation == "C" || representation == "transparent";
            // Skip an argument list, as in `align(8)`.
            meta.input.parse::<Option<proc_macro2::Group>>()?;
            Ok(())
        })?;
    }
    if !has_fixed_layout {
        return Err(Error::new(
            input.ident.span(),
            "a `Shared` struct needs `#[repr(C)]`, so that its layout is fixed",
        ));
    }
    Ok(())
}

/// Rejects common types that are not `Shared`, with a more specific message than the compiler's.
fn validate_field_type(field_type: &Type) -> syn::Result<()> {
    let message = match field_type {
        Type::Array(array) => return validate_field_type(&array.elem),
        Type::Ptr(_) | Type::Reference(_) => {
            "a pointer cannot be `Shared`, because its address is not valid on another rank: store an index"
        }
        Type::Path(path) if path.path.is_ident("bool") => {
            "`bool` cannot be `Shared`, because only 0 and 1 are valid values: use `u8`"
        }
        Type::Path(path) if path.path.is_ident("char") => {
            "`char` cannot be `Shared`, because not every bit pattern is a valid value: use `u32`"
        }
        _ => return Ok(()),
    };
    Err(Error::new_spanned(field_type, message))
}

fn get_accessor_name(member: &Member) -> Ident {
    match member {
        Member::Named(name) => name.clone(),
        Member::Unnamed(index) => format_ident!("_{}", index.index),
    }
}

/// Generates the constant assertions that the field `member` is aligned, has the declared type, and ends where
/// `next_member` starts, or at the end of the struct.
fn expand_field_checks(name: &Ident, member: &Member, field: &Field, next_member: Option<&Member>) -> TokenStream {
    let field_type = &field.ty;
    let field_name = quote!(#member).to_string();
    let expected_end = expand_offset_or_size(next_member);
    let successor = if next_member.is_some() { "the next field" } else { "the end of the struct" };
    let padding_message = format!(
        "`{name}` has padding between `{field_name}` and {successor}: order the fields by decreasing alignment, or add a field that fills the gap"
    );
    let alignment_message =
        format!("`{name}` cannot be `Shared`, because its field `{field_name}` is not aligned: remove `packed`");
    let span = field.ident.as_ref().map_or(field_type.span(), Ident::span);
    quote_spanned! {span=>
        let () = <#field_type as ::farside::Plain>::NO_PADDING;
        ::core::assert!(
            ::core::mem::offset_of!(Self, #member) + ::core::mem::size_of::<#field_type>() == #expected_end,
            #padding_message
        );
        ::core::assert!(
            ::core::mem::align_of::<Self>() >= ::core::mem::align_of::<#field_type>()
                && ::core::mem::offset_of!(Self, #member).is_multiple_of(::core::mem::align_of::<#field_type>()),
            #alignment_message
        );
        let _: fn(&Self) -> *const #field_type = |value| &raw const value.#member;
    }
}

/// Generates the offset of `member`, or the size of the struct if it is `None`.
fn expand_offset_or_size(member: Option<&Member>) -> TokenStream {
    match member {
        Some(member) => quote!(::core::mem::offset_of!(Self, #member)),
        None => quote!(::core::mem::size_of::<Self>()),
    }
}

/// Generates the body of `Plain::NO_PADDING`.
///
/// An attribute macro can change the struct after this macro has seen it, so the compiler must confirm each field's
/// type and alignment, and that `fields` cover the struct from its first byte.
fn expand_layout_checks(name: &Ident, fields: &Fields) -> TokenStream {
    let members: Vec<Member> = fields.members().collect();
    let field_checks = fields
        .iter()
        .enumerate()
        .map(|(index, field)| expand_field_checks(name, &members[index], field, members.get(index + 1)));
    let first_offset = expand_offset_or_size(members.first());
    let message = format!("`{name}` has bytes that belong to none of the fields that `derive(Shared)` was given");
    quote! {
        #(#field_checks)*
        ::core::assert!(#first_offset == 0, #message);
    }
}

fn expand_accessor(struct_type: &TokenStream, member: &Member, field: &Field) -> TokenStream {
    let Field { vis: visibility, ty: field_type, .. } = field;
    let accessor_name = get_accessor_name(member);
    let doc = format!("Returns the `Element` of the field `{}`. One-sided.", quote!(#member));
    quote! {
        #[doc = #doc]
        #[inline(always)]
        #visibility fn #accessor_name(&self) -> ::farside::Element<'shared, #field_type> {
            // SAFETY: `element-in-bounds`; the offset and the type are those of one field.
            unsafe { self.0.__project_field(::core::mem::offset_of!(#struct_type, #member)) }
        }
    }
}

/// Generates the name and the type descriptor of a field, as a tuple.
fn expand_field_descriptor(member: &Member, field: &Field) -> TokenStream {
    let field_name = get_accessor_name(member).unraw().to_string();
    let field_type = &field.ty;
    quote!((#field_name, <#field_type as ::farside::Shared>::__get_type_descriptor()))
}

pub fn expand_struct(SharedStruct { input, fields }: SharedStruct) -> TokenStream {
    let DeriveInput { ident: name, vis: visibility, mut generics, .. } = input;
    let (_, type_generics, _) = generics.split_for_impl();
    let struct_type = quote!(#name #type_generics);

    // The layout of a generic struct is checked where it is instantiated.
    let eager_layout_check = if generics.params.is_empty() {
        quote!(const _: () = <#name as ::farside::Plain>::NO_PADDING;)
    } else {
        TokenStream::new()
    };

    // Rule `plain-data` requires plain fields. The spans of these bounds make an error point at the field.
    for Field { ty: field_type, .. } in &fields {
        let predicate = parse_quote_spanned!(field_type.span()=> #field_type: ::farside::Shared);
        generics.make_where_clause().predicates.push(predicate);
    }

    // The wrapper is the struct that has the accessors.
    let mut wrapper_generics = generics.clone();
    wrapper_generics.params.insert(0, parse_quote!('shared));
    wrapper_generics.make_where_clause().predicates.push(parse_quote!(#struct_type: ::farside::Shared));
    let (wrapper_impl_generics, wrapper_type_generics, wrapper_where_clause) = wrapper_generics.split_for_impl();
    let wrapper_parameters = &wrapper_generics.params;
    let wrapper_name = format_ident!("{name}Fields");
    let wrapper_doc = format!("The field accessors of an `Element<{name}>`.");

    let supertrait_bounds =
        parse_quote!(Self: ::core::marker::Copy + ::core::marker::Send + ::core::marker::Sync + 'static);
    generics.make_where_clause().predicates.push(supertrait_bounds);
    let (impl_generics, _, where_clause) = generics.split_for_impl();

    let layout_checks = expand_layout_checks(&name, &fields);
    let mut accessors = Vec::new();
    let mut field_descriptors = Vec::new();
    for (member, field) in fields.members().zip(&fields) {
        accessors.push(expand_accessor(&struct_type, &member, field));
        field_descriptors.push(expand_field_descriptor(&member, field));
    }

    quote! {
        #eager_layout_check
        const _: () = {
            // SAFETY: `plain-data`; the bounds make the fields plain, and `NO_PADDING` checks the layout.
            unsafe impl #impl_generics ::farside::Plain for #struct_type #where_clause {
                const NO_PADDING: () = {
                    #layout_checks
                };
            }

            // SAFETY: `transparent-fields`; the wrapper is `repr(transparent)` over an `Element`.
            unsafe impl #impl_generics ::farside::Shared for #struct_type #where_clause {
                type Fields<'shared> = #wrapper_name #wrapper_type_generics;

                fn __get_type_descriptor() -> ::farside::__TypeDescriptor {
                    ::farside::__TypeDescriptor::from_struct_fields::<Self>(::std::vec![#(#field_descriptors),*])
                }
            }

            #[doc = #wrapper_doc]
            #[repr(transparent)]
            #visibility struct #wrapper_name <#wrapper_parameters> (::farside::Element<'shared, #struct_type>)
                #wrapper_where_clause;

            #[allow(dead_code, non_snake_case)]
            impl #wrapper_impl_generics #wrapper_name #wrapper_type_generics #wrapper_where_clause {
                #(#accessors)*
            }
        };
    }
}
